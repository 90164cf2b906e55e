"""A report's folder belongs to one command at a time."""

from pathlib import Path

import pytest

import torchmatrix
from support.fakes import fails, passes
from torchmatrix.core.run_scope import run_scope
from torchmatrix.history.run_folder import hold_out

pytestmark = pytest.mark.usefixtures("without_pages")

NET = ("--model", "net.py")


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_green_run_cannot_replace_the_report_of_a_red_one_that_is_running(command, world):
    refusals = []

    def outcome_of(cell):
        if cell.model.name == "other":
            return passes()
        with pytest.raises(torchmatrix.UsageError) as refusal:
            torchmatrix.run(model="other.py", out=Path("reports").absolute())
        refusals.append(str(refusal.value))
        return fails("ValueError: no gate")

    world.outcome_of = outcome_of
    assert command("run", *NET).results["decision"]["colour"] == "red"
    assert "Another torchmatrix command is writing" in refusals[0]
    assert torchmatrix.run(model="other.py").exit_code == 0


@pytest.mark.parametrize(
    "words",
    [
        ("run",),
        ("upgrade", "--from", "torch==2.0", "--to", "torch==2.1"),
        ("bisect", "torch", "--from", "2.0", "--to", "2.1", *NET),
        ("support", "torch", "--from", "2.0"),
        ("explain", "reports"),
        ("report", "reports"),
        ("report", "done", "--out", "link"),
        ("report", "done", "absent"),
    ],
    ids=" ".join,
)
def test_every_command_leaves_a_folder_that_is_in_use(command, world, words):
    world.outcome_of = lambda _: fails("ValueError: no gate")
    out = command("run", *NET).out
    command("report", "reports", "--out", "done")
    Path("link").symlink_to(out)
    before = files_in(out)
    with run_scope():
        hold_out(out)
        run = command(*words)
    assert (run.exit_code, "Another torchmatrix command" in run.printed, files_in(out)) == (2, True, before)


def test_a_mistake_leaves_no_empty_folder(command):
    run = command("run", "--baseline", "absent")
    assert (run.exit_code, run.out.exists()) == (2, False)
