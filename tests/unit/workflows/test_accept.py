"""Which run `accept` takes, where it keeps it, and what stays of the old baseline."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

from support.fakes import fails, passes
from support.runs import torchmatrix, write_files

pytestmark = pytest.mark.usefixtures("without_pages")

BASELINE = Path(".torchmatrix", "baseline.json")
TWO_TORCHES = "{torch: [2.0, 2.1], backends: onnxruntime, models: [net.py, other.py]}"


def offered(run, name):
    return shlex.split(re.search(rf"torchmatrix ({name} .*)", run.printed)[1])


def watched():
    return sorted((cell["model"], cell["requested"]["torch"]) for cell in json.loads(BASELINE.read_bytes())["cells"])


@pytest.fixture
def broken(world):
    world.outcome_of = lambda _: fails("ValueError: no gate")


def test_a_reports_command_does_not_accept_a_later_run(command, broken):
    first, second = command("run", "--model", "net.py"), command("run")
    refused = command(*offered(first, "accept"))
    assert (refused.exit_code, "no longer holds run" in refused.printed, BASELINE.exists()) == (2, True, False)
    assert command(*offered(second, "accept")).exit_code == 0


@pytest.mark.parametrize(
    "flags", [("--model", "net.py"), ("--torch", "2.1"), ("--torch", "2.1.0"), ("--backend", "eager")], ids=" ".join
)
def test_what_the_run_did_not_select_stays_accepted(command, broken, flags):
    command("run", config=TWO_TORCHES.replace("onnxruntime", "[onnxruntime, eager]"))
    command("accept", "reports")
    command("run", *flags)
    assert "It keeps 4 cells of the old baseline" in command("accept", "reports").printed
    assert (len(watched()), command("run").exit_code) == (8, 0)


def test_a_version_from_a_flag_is_added_and_an_edited_one_replaces(command):
    for flags, torch, expected in (
        ((), "2.0", ["2.0"]),
        ((), "2.1", ["2.1"]),
        (("--torch", "2.2"), "2.1", ["2.1", "2.2"]),
    ):
        command("run", *flags, config=f"{{torch: {torch}, backends: eager, models: net.py}}")
        command("accept", "reports")
        assert [version for _, version in watched()] == expected


def test_what_left_the_matrix_leaves_the_baseline_as_far_as_the_run_selected_it(command):
    command("run", config=TWO_TORCHES)
    command("accept", "reports")
    command("run", "--torch", "2.1", config=TWO_TORCHES.replace(", other.py", ""))
    assert "no longer watches 1 cell" in command("accept", "reports").printed
    assert watched() == [("net", "2.0"), ("net", "2.1"), ("other", "2.0")]
    assert (command("run").exit_code, command("accept", "reports").exit_code, command("run").exit_code) == (1, 0, 0)
    assert watched() == [("net", "2.0"), ("net", "2.1")]


@pytest.mark.parametrize("flags", [("--model", "other.py"), ("--torch", "2.1")], ids=" ".join)
def test_an_accepted_slowdown_stays_accepted(command, world, flags):
    world.outcome_of = lambda cell: passes(2 if (cell.model.name, cell.torch) == ("net", "2.1.0") else 1)
    assert command("run", config=TWO_TORCHES).exit_code == 1
    command("accept", "reports")
    command("run", *flags)
    command("accept", "reports")
    run = command("run")
    assert (run.exit_code, [(one["kind"], one["accepted"]) for one in run.results["changes"]]) == (
        0,
        [("slower", True)],
    )


@pytest.mark.parametrize("where", ["project/src", "elsewhere"])
@pytest.mark.parametrize(
    "flags",
    [
        (),
        ("--config", "ci/edge.yml", "--profile", "night"),
        ("--torch", "2.1", "--backend", "eager", "--model", "net.py"),
    ],
    ids=["matrix.yaml", "another file", "no file"],
)
def test_from_any_folder_it_reaches_the_runs_own_history(command, broken, tmp_path, where, flags):
    edge = "{torch: 2.1, backends: eager, models: [../net.py], profiles: {night: {history: past}}}"
    write_files(tmp_path, {"project/ci/edge.yml": edge, f"{where}/matrix.yaml": "not: ours"})
    if flags:
        Path("matrix.yaml").unlink()
    out = command("run", *flags).out
    assert torchmatrix(tmp_path / where, "accept", out).exit_code == 0
    assert (command("run", *flags).exit_code, (tmp_path / where / ".torchmatrix").exists()) == (0, False)


def test_a_history_that_later_runs_would_not_read_is_refused(command, broken, tmp_path):
    run = command("run", "--history", "past", "--out", tmp_path / "away" / "reports")
    write_files(tmp_path, {"project/src/other.yaml": "torch: 2.1"})
    for folder, words, said in (
        ("project/src", offered(run, "accept"), "There is no history in past"),
        ("away", ["accept", "reports"], "was made from matrix.yaml of project"),
        ("project", ["accept", "../away/reports", "--config", "src/other.yaml"], "is another matrix"),
    ):
        refused = torchmatrix(tmp_path / folder, *words)
        assert (refused.exit_code, said in refused.printed) == (2, True)
    assert not list(tmp_path.rglob("baseline.json"))


def test_a_project_that_was_renamed_since_the_run_accepts_it(command, broken, tmp_path):
    command("run")
    moved = shutil.copytree(tmp_path / "project", tmp_path / "renamed")
    assert (torchmatrix(moved, "accept", "reports").exit_code, torchmatrix(moved, "run").exit_code) == (0, 0)


def test_a_merge_in_a_subfolder_uses_the_matrixs_own_history(command, broken, tmp_path):
    command("run", config=TWO_TORCHES)
    command("accept", "reports")
    for number in (1, 2):
        command("run", "--shard", f"{number}/2", "--out", f"parts/{number}")
    assert torchmatrix(tmp_path / "project" / "parts", "report", "1", "2").exit_code == 0
    assert not Path("parts", ".torchmatrix").exists()


def test_the_old_baseline_can_be_restored_and_so_can_the_new_one(command, world):
    command("run")
    assert "restore" not in command("accept", "reports").printed
    green = BASELINE.read_bytes()
    world.outcome_of = lambda _: fails("ValueError: no gate")
    command("run", "--no-cache")
    undone = command(*offered(command("accept", "reports"), "restore"))
    assert (BASELINE.read_bytes(), command("run").exit_code) == (green, 1)
    assert (command(*offered(undone, "restore")).exit_code, command("run").exit_code) == (0, 0)


def test_only_the_last_baselines_are_kept_and_nothing_else_is_restored(command, monkeypatch):
    monkeypatch.setattr("torchmatrix.history.baseline_file.MOST_KEPT", 2)
    for _ in range(4):
        command("run")
        command("accept", "reports")
    assert "restore" not in command("accept", "reports").printed
    assert sorted(path.name for path in BASELINE.parent.glob("replaced/*")) == ["baseline-2.json", "baseline-3.json"]
    for file in ("reports/results.json", ".torchmatrix/replaced/baseline-1.json", "reports"):
        run = command("restore", file)
        assert (run.exit_code, "as `accept` printed it" in run.printed) == (2, True)
