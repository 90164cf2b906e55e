import io

import pytest

from torchmatrix.records.outcome import Outcome
from torchmatrix.targets.observation import Observation
from torchmatrix.worker.protocol.messages import (
    Clues,
    Facts,
    Hardware,
    Job,
    ModelSource,
    Probe,
    StageBegan,
    Stop,
    decode,
    encode,
)


def test_a_message_comes_back_with_its_types():
    job = Job(
        ModelSource("a\nb.py", "python"),
        "eager",
        {"opset": 9},
        1,
        0.5,
        9,
        [],
        Hardware(),
        Stop("error", None, "é"),
        Probe("x"),
    )
    assert "\n" not in encode(job) and decode(encode(job)) == job


@pytest.mark.filterwarnings("error")
def test_clues_can_be_cached_as_they_arrive():
    outcome = Outcome(status="fail", clues=decode(encode(Clues(raising_layer=("head", "Gate")))))
    assert Outcome.model_validate_json(outcome.model_dump_json()) == outcome


def test_nothing_else_is_sent():
    with pytest.raises(TypeError, match="cannot hold a set"):
        encode(Facts(route=set()))


def test_later_facts_add_to_earlier_ones_and_half_a_line_waits():
    lines = "".join(encode(one) + "\n" for one in (Facts(route="trace"), Facts(execution="native"), StageBegan("run")))
    events, seen = io.BytesIO(lines[:-5].encode()), Observation()
    seen.read(events)
    assert (seen.facts, seen.stage) == ({"route": "trace", "execution": "native"}, "import")
    seen.read(io.BytesIO(lines.encode()[events.tell() :]))
    assert seen.stage == "run"
