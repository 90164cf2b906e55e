import itertools

from support.fakes import passes
from torchmatrix.plan.work import TimingRound
from torchmatrix.records.outcome import Latency

CONFIG = "{torch: [2.0, 2.1], backends: %s, models: [%s], jobs: 1}"


def timed(ms, first_call=1, eager=1):
    figures = {"median": ms, "p10": ms, "p95": ms, "first_call": first_call, "calls": 9}
    latency = Latency(**figures, eager_median=eager, ratio_to_eager=ms / eager)
    return passes().model_copy(update={"latency_ms": latency})


def rounds_of(world):
    return [cell for cell in world.ran if isinstance(cell.work, TimingRound) and cell.torch == "2.1.0"]


def test_a_row_has_one_time_for_eager_torch(command, world):
    world.outcome_of = lambda cell: timed(8, eager=8) if cell.backend.name == "eager" else timed(4, eager=5)
    command("run", "--backend", "onnxruntime")  # so that its cell comes from the cache
    latency = command("run", "--backend", "eager,onnxruntime").cell("net", "onnxruntime")["latency_ms"]
    assert (latency["eager_median"], latency["ratio_to_eager"]) == (8, 0.5)


def test_a_suspect_first_call_needs_no_later_calls(command, world):
    world.outcome_of = lambda cell: timed(1, first_call=(900 if cell.torch == "2.1.0" else 100) + len(world.ran))
    run = command("run", config=CONFIG % ("eager", "net.py"))
    assert [(one["measure"], one["outcome"]) for one in run.results["speed_checks"]] == [("first_call", "slower")]
    assert all(cell.work.first_call_only for cell in rounds_of(world))


def test_no_round_is_spent_on_the_first_call_of_a_cell_that_is_slower_anyway(command, world):
    erratic = itertools.cycle([900, 50])
    world.outcome_of = lambda cell: timed(2, next(erratic)) if cell.torch == "2.1.0" else timed(1, 100)
    run = command("run", config=CONFIG % ("eager", "net.py"))
    checks = {check["measure"]: (check["outcome"], len(check["after_ms"])) for check in run.results["speed_checks"]}
    assert (checks["steady"], checks["first_call"][0]) == (("slower", 12), "unconfirmed")
    assert "may be slower" not in run.printed


def test_a_noisy_pair_waits_until_the_others_have_had_their_rounds(command, world, monkeypatch):
    monkeypatch.setattr("torchmatrix.execution.timing.speed_check.PROGRESS_SECONDS", 0)
    erratic = itertools.cycle([40, 6])

    def outcome_of(cell):
        if cell.torch == "2.0.0":
            return timed(10)
        return timed(next(erratic) if cell.backend.name == "eager" else 12)

    world.outcome_of = outcome_of
    run = command("run", config=CONFIG % ("[eager, onnxruntime]", "net.py"))
    backends = [cell.backend.name for cell in rounds_of(world)]
    assert backends[:16] == ["eager"] * 8 + ["onnxruntime"] * 8  # the check of its outputs, and seven rounds
    assert (
        "After 3 rounds of at most 40, a call of net on ONNX Runtime (precision float32) takes 1.20 times as long"
        in run.printed
    )
