import io

import pytest

from torchmatrix.records.outcome import Outcome
from torchmatrix.targets.observation import Observation
from torchmatrix.worker.protocol.messages import Clues, Facts, Reason, StageBegan, Stop, decode, encode
from torchmatrix.worker.protocol.requests import Hardware, ModelSource, ModelToLoad, Probe, ScoreOutputs


def test_a_message_comes_back_with_its_types():
    model = ModelToLoad(ModelSource("a\nb.py", "python"), "eager", {"opset": 9}, 1, Hardware(), [], 0, {}, Probe("x"))
    sent = [ScoreOutputs(model, "folder", None), Stop(Reason.OWN_TROUBLE, None, "é")]
    assert "\n" not in encode(sent) and decode(encode(sent)) == sent
    assert decode(encode(sent))[1].reason is Reason.OWN_TROUBLE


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
