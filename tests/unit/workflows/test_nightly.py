"""Baselines, retries, slowdowns and the result cache, through the command line."""

from pathlib import Path

import pytest

from support.fakes import fails, passes, version_of
from torchmatrix.plan.work import Repeat, TimingRound

pytestmark = pytest.mark.usefixtures("without_pages")


def net_gives(outcome):
    return lambda cell: outcome.model_copy() if cell.model.name == "net" else passes()


def test_an_accepted_failure_is_known_until_it_changes(command, world):
    world.outcome_of = net_gives(fails("ValueError: no gate"))
    assert command("run").exit_code == 1
    assert "Accepted failure: net on ONNX Runtime" in command("accept", "reports").printed
    known = command("run", "--no-cache")
    assert (known.exit_code, known.cell("net")["known"]) == (0, True)
    world.outcome_of = net_gives(fails("KeyError: 'door'"))
    changed = command("run", "--no-cache")
    assert (changed.exit_code, [change["kind"] for change in changed.results["changes"]]) == (1, ["changed"])


def test_a_new_failure_is_retried_and_a_flaky_one_is_not_cached(command, world):
    command("run")
    command("accept", "reports")
    world.outcome_of = lambda cell: passes() if isinstance(cell.work, Repeat) else fails("OSError: now and then")
    cell = command("run", "--no-cache", "--model", "net.py").cell()
    assert (cell["status"], cell["flaky"], cell["other_attempt"]["status"]) == ("pass", True, "fail")
    world.outcome_of = lambda _: passes()
    assert not command("run", "--model", "net.py").cell()["cached"]


def test_a_model_that_leaves_the_matrix_makes_the_run_red(command):
    command("run")
    command("accept", "reports")
    assert command("run", "--model", "net.py").exit_code == 0
    run = command("run", config="{torch: 2.1, backends: onnxruntime, models: net.py}")
    assert (run.exit_code, "No longer checked: other on ONNX Runtime" in run.printed) == (1, True)


@pytest.mark.parametrize(("in_turns", "outcome", "exit_code"), [(2.0, "slower", 1), (1.0, "same", 0)])
def test_a_slowdown_counts_only_if_timing_both_sides_again_confirms_it(command, world, in_turns, outcome, exit_code):
    def slower_on_the_new_release(cell):
        if version_of(cell, "onnxruntime").minor < 30:
            return passes()
        return passes(in_turns if isinstance(cell.work, TimingRound) else 2.0)

    world.outcome_of = slower_on_the_new_release
    command("run", "--model", "net.py")
    command("accept", "reports")
    world.publish("onnxruntime", "1.30.0")
    run = command("run", "--model", "net.py")
    assert (run.exit_code, [check["outcome"] for check in run.results["speed_checks"]]) == (exit_code, [outcome])
    timed = {cell.versions["onnxruntime"] for cell in world.ran if isinstance(cell.work, TimingRound)}
    assert timed == {"1.22.0", "1.30.0"}


def test_a_cell_that_fails_while_it_is_timed_again_is_flaky(command, world):
    def outcome_of(cell):
        if cell.torch == "2.0.0":
            return passes()
        return fails("OSError: now and then") if isinstance(cell.work, TimingRound) else passes(2)

    world.outcome_of = outcome_of
    run = command("run", "--torch", "2.0,2.1", "--model", "net.py")
    assert [cell["flaky"] for cell in run.results["cells"]] == [False, True]


def test_a_rerun_comes_from_the_cache_until_something_that_counts_changes(command, world):
    def models_run(*flags):
        command("run", *flags)
        return sorted(cell.model.name for cell in world.ran)

    assert (models_run(), models_run()) == (["net", "other"], [])
    assert "2 cached" in command("plan").printed
    Path("net.py").write_text(Path("net.py").read_text() + "# edited\n")
    assert models_run() == ["net"]
    assert models_run("--timeout", "5") == models_run("--no-cache") == ["net", "other"]
    world.publish("numpy", "1.25.0")
    assert models_run() == ["net", "other"]


@pytest.mark.parametrize(
    ("outcome", "cached"),
    [
        (fails("ValueError: no gate"), True),
        (fails("Killed by SIGSEGV.", "crash"), False),
        (fails("No result within 5 s.", "timeout"), False),
        (fails("FileNotFoundError: weights", stage="load"), False),
        (passes(transient=True), False),
    ],
)
def test_what_the_machine_may_have_caused_is_run_again(command, world, outcome, cached):
    world.outcome_of = net_gives(outcome)
    command("run")
    assert command("run").cell("net")["cached"] is cached


def test_the_history_gives_each_cell_its_trend(command, world):
    for outcome in (passes(), passes(), fails("ValueError: no gate")):
        world.outcome_of = net_gives(outcome)
        run = command("run", "--no-cache")
    trend = run.results["history"][run.cell("net")["id"]]
    assert [(span["status"], span["runs"]) for span in trend["spans"]] == [("pass", 2), ("fail", 1)]
    assert (trend["first_bad"], trend["medians_ms"]) == (run.results["started"], [1, 1])


def test_ctrl_c_between_retries_leaves_no_flaky_pass_unmarked_or_cached(command, world):
    def outcome_of(cell):
        if cell.is_trial and cell.model.name == "other":
            raise KeyboardInterrupt
        return passes() if cell.is_trial else fails("OSError: now and then")

    command("run")
    command("accept", "reports")
    world.outcome_of = outcome_of
    run = command("run", "--no-cache", "--jobs", "1")
    assert (run.exit_code, run.cell("net")["flaky"], run.cell("other")["status"]) == (130, True, "fail")
    world.outcome_of = lambda _: fails("OSError: now and then")
    assert command("run", "--model", "net.py").exit_code == 1


@pytest.mark.parametrize(("slowed", "exit_code"), [(1, 0), (2, 1)])
def test_a_baseline_from_another_cpu_is_timed_again_on_this_one(command, world, slowed, exit_code):
    world.outcome_of = lambda cell: passes(10, ran_on={"cpu": "a slow one"})
    command("run", "--model", "net.py")
    command("accept", "reports")
    world.publish("onnxruntime", "1.30.0")
    world.outcome_of = lambda cell: passes(slowed if version_of(cell, "onnxruntime").minor == 30 else 1)
    run = command("run", "--model", "net.py")
    assert (run.exit_code, len(run.results["speed_checks"]), "not compared" in run.printed) == (exit_code, 1, False)
