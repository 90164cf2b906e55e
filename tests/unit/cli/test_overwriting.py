"""torchmatrix overwrites only what it wrote."""

import shutil

import pytest

from support.records import cell, results
from support.runs import ROOT, torchmatrix, write_files
from torchmatrix.core.errors import UsageError
from torchmatrix.core.own_files import REPORT_FILES
from torchmatrix.history.run_folder import clear_report
from torchmatrix.report.writing import write_report

ONE_CELL = ("--backend", "eager", "--model", "digits_cnn")


@pytest.mark.parametrize("name", REPORT_FILES)
@pytest.mark.parametrize("beside_a_report", [False, True])
def test_someone_elses_file_is_left(tmp_path, name, beside_a_report):
    if beside_a_report:
        write_report(results(cell("1.0")), tmp_path)
    (tmp_path / name).write_text('{"format": 1, "mine": true}')
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(UsageError, match=f"{name} was not written by torchmatrix"):
        clear_report(tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("name", REPORT_FILES)
def test_so_is_a_link_and_its_target(tmp_path, name):
    write_files(tmp_path, {"precious": "mine"})
    (tmp_path / name).symlink_to("precious")
    with pytest.raises(UsageError, match="is a link"):
        clear_report(tmp_path)
    assert (tmp_path / name).read_text() == "mine"


def test_our_own_report_is_replaced_even_if_it_is_torn_or_of_format_1(tmp_path):
    write_report(results(cell("1.0")), tmp_path)
    shutil.copy(ROOT / "tests" / "format-1" / "run" / "results.json", tmp_path)
    (tmp_path / "index.html").write_bytes((tmp_path / "index.html").read_bytes()[:900])
    clear_report(tmp_path)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "command",
    [
        ("run", *ONE_CELL, "--out", "site"),
        ("upgrade", "--from", "torch==1.11", "--to", "torch==1.12", *ONE_CELL, "--out", "site"),
        ("bisect", "torch", "--from", "1.11", "--to", "1.12", *ONE_CELL, "--out", "site"),
        ("report", "done", "--out", "site"),
        ("accept", "done", "--history", "site"),
        ("plan", *ONE_CELL, "--save", "site/baseline.json"),
    ],
    ids=lambda command: command[0],
)
def test_every_command_exits_with_2(index, tmp_path, command):
    write_report(results(cell("1.0")), tmp_path / "done")
    write_files(tmp_path, {"site/index.html": "<h1>Ours</h1>", "site/baseline.json": "{}"})
    run = torchmatrix(tmp_path, *command)
    assert (run.exit_code, "was not written by torchmatrix" in run.printed) == (2, True)
    assert [(tmp_path / "site" / name).read_text() for name in ("index.html", "baseline.json")] == [
        "<h1>Ours</h1>",
        "{}",
    ]


def test_a_saved_plan_is_replaced(index, tmp_path):
    for torch in ("9.1", "9.2"):
        torchmatrix(tmp_path, "plan", "--torch", torch, *ONE_CELL, "--save", "plan.json")
        assert torch in (tmp_path / "plan.json").read_text()
