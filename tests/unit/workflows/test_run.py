import errno
import json
import logging
import threading

import pytest

from support.fakes import fails, passes
from torchmatrix.core.errors import HarnessError
from torchmatrix.core.processes import check_interrupted
from torchmatrix.core.run_scope import current_scope
from torchmatrix.records.outcome import Outcome

TWO_TORCHES = "{torch: [2.0, 2.1], backends: onnxruntime, models: [net.py, other.py], jobs: 1}"
ENDINGS = {
    "run": ("run", "--torch", "2.0,2.1"),
    "upgrade": ("upgrade", "--from", "torch==2.0", "--to", "torch==2.1"),
    "bisect": ("bisect", "torch", "--from", "2.0", "--to", "2.2"),
}


def breaks_net_on_2_1(cell):
    return fails("ValueError: no gate") if cell.model.name == "net" and cell.torch >= "2.1" else passes()


def test_a_green_run_writes_every_report(command):
    run = command("run")
    assert (run.exit_code, run.results["decision"]["answer"]) == (0, "Yes: every cell passed.")
    written = {path.name for path in run.out.iterdir()}
    assert written == {"results.json", "index.html", "junit.xml", "results.csv", "summary.md", "logs"}
    assert run.log(run.cell("net")) == "the log of net\n"


def test_an_older_version_runs_only_beside_a_failure(command, world):
    world.outcome_of = breaks_net_on_2_1
    run = command("run", "--torch", "2.1", config=TWO_TORCHES)
    assert [(cell.model.name, cell.torch) for cell in world.ran] == [
        ("net", "2.1.0"),
        ("other", "2.1.0"),
        ("net", "2.0.0"),
    ]
    assert (run.exit_code, [change["kind"] for change in run.results["changes"]]) == (1, ["broke"])


def test_an_expected_failure_is_excused_only_by_its_own_words(command, world):
    world.outcome_of = breaks_net_on_2_1
    config = "{torch: 2.1, backends: onnxruntime, models: net.py, expected: {message: %s}}"
    assert [command("run", config=config % words).exit_code for words in ("no gate", "no door")] == [0, 1]


def test_our_own_bug_is_never_a_models_failure(command, world):
    world.outcome_of = lambda cell: 1 / 0 if cell.model.name == "net" else passes()
    run = command("run")
    assert (run.exit_code, run.cell("net")["status"], run.cell("other")["status"]) == (3, "error", "pass")
    assert "ZeroDivisionError" in run.log(run.cell("net"))


@pytest.mark.parametrize("words", ENDINGS.values(), ids=ENDINGS)
def test_ctrl_c_keeps_the_finished_cells_and_the_next_command_is_unaffected(command, world, words):
    def interrupt_the_second(cell):
        if len(world.ran) == 2:
            current_scope().cancelled.set()
            check_interrupted()
        return breaks_net_on_2_1(cell)

    world.outcome_of = interrupt_the_second
    run = command(*words, "--jobs", "1")
    assert (run.exit_code, run.results["interrupted"], len(run.results["cells"])) == (130, True, 1)
    assert "stopped early" in run.printed
    world.outcome_of = breaks_net_on_2_1
    assert command(*words).results["interrupted"] is False


@pytest.mark.parametrize("words", ENDINGS.values(), ids=ENDINGS)
def test_a_report_that_cannot_be_written_still_shows_the_answer(command, monkeypatch, words):
    def disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("torchmatrix.workflows.context.write_report", disk_full)
    run = command(*words)
    assert run.exit_code == 3
    assert "✓ pass" in run.printed and "could not be written to reports: No space left" in run.printed
    assert "Report:" not in run.printed


@pytest.mark.parametrize("words", ENDINGS.values(), ids=ENDINGS)
def test_every_workflow_says_why_a_result_was_not_cached(command, monkeypatch, words):
    monkeypatch.setattr("support.fakes.FakeExecutor.notes", lambda _: ["net is not cached."])
    assert "net is not cached." in command(*words).results["notes"]


def test_a_run_leaves_no_thread_scratch_folder_or_log_handler(command, tmp_path):
    threads, handlers = threading.active_count(), list(logging.getLogger("torchmatrix").handlers)
    assert command("run", "-v").exit_code == 0
    assert (threading.active_count(), logging.getLogger("torchmatrix").handlers) == (threads, handlers)
    assert list((tmp_path / "store" / "scratch").iterdir()) == []


def test_shards_merge_into_the_whole_run(command, world):
    world.outcome_of = breaks_net_on_2_1
    whole = command("run", "--no-history", config=TWO_TORCHES).results
    for number in (1, 2):
        command("run", "--shard", f"{number}/2", "--out", f"part-{number}")
    merged = command("report", "part-1", "part-2")
    assert merged.exit_code == 1
    assert {(c["id"], c["status"]) for c in merged.results["cells"]} == {(c["id"], c["status"]) for c in whole["cells"]}
    assert merged.results["changes"] == whole["changes"]
    assert command("report", "part-1", "part-3").results["decision"]["colour"] == "unknown"


def test_a_saved_plan_holds_its_versions_after_a_new_release(command, world):
    command("plan", "--save", "plan.json")
    world.publish("onnxruntime", "1.30.0")
    versions = [
        command("run", *flags).cell("net")["packages"]["onnxruntime"] for flags in (("--plan", "plan.json"), ())
    ]
    assert versions == ["1.22.0", "1.30.0"]


def test_trouble_in_every_cell_gives_no_answer(command, world):
    world.outcome_of = lambda _: Outcome.of_problem(HarnessError("The disk is full."), "install")
    run = command("run")
    assert (run.exit_code, json.loads((run.out / "results.json").read_bytes())["decision"]["colour"]) == (3, "unknown")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (("run", "--budget", "5"), "Add --explain"),
        (("run", "--scheduler", "tcp://127.0.0.1:1", "--shard", "1/2"), "Drop --shard"),
        (("run", "--scheduler", "tcp://127.0.0.1:1", "--explain"), "Drop --explain"),
        ((*ENDINGS["upgrade"], "--baseline", "x"), "takes no --baseline"),
        ((*ENDINGS["bisect"], "--torch", "2.1"), "is being bisected"),
    ],
)
def test_flags_that_do_not_go_together_are_refused_before_anything_runs(command, world, words, said):
    run = command(*words)
    assert (run.exit_code, world.ran, run.out.exists()) == (2, [], False)
    assert said in run.printed
