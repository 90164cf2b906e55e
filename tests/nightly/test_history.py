import subprocess
import sys

from support.records import cell, results, timed
from torchmatrix.compare.gate import decide
from torchmatrix.history.past_runs import History
from torchmatrix.history.trends import add_history


def play(folder, *cells, days=400):
    """A night for each cell. The last run."""
    for night, one in enumerate(cells):
        run = results(one, night=night)
        add_history(run, History(folder, days), [run])
    return run


def test_our_own_trouble_does_not_move_the_first_bad_night(tmp_path):
    broken = [cell("1.0", "fail", "no") for _ in range(2)]
    (trend,) = play(tmp_path, cell("1.0"), broken[0], cell("1.0", "error", "disk"), broken[1]).history.values()
    assert (trend.run_before.day, trend.first_bad.day) == (1, 2)


def test_a_failure_that_returns_among_the_same_packages_is_flaky(tmp_path):
    assert play(tmp_path / "a", cell("1.0", "fail", "no"), cell("1.0"), cell("1.0", "fail", "no")).cells[0].flaky
    assert not play(tmp_path / "b", cell("1.0"), cell("1.0", "fail", "no"), cell("1.0")).cells[0].flaky


def test_a_failure_that_follows_the_models_edits_is_not_flaky(tmp_path):
    good, bad = {"model_files": {"net.py": "a"}}, {"model_files": {"net.py": "b"}}
    nights = cell("1.0", "fail", "no", **bad), cell("1.0", **good), cell("1.0", "fail", "no", **bad)
    assert not play(tmp_path, *nights).cells[0].flaky


def test_a_latency_trend_stays_on_one_hardware_and_counts_no_cached_timing(tmp_path):
    nights = timed("1", 1), timed("1", 9, hardware="other"), timed("1", 1, cached=True), timed("1", 2)
    assert [trend.medians_ms for trend in play(tmp_path, *nights).history.values()] == [[1, 2]]


def test_pruning_drops_old_runs_and_nothing_else(tmp_path):
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs" / "1-notes.json").write_text("mine")
    play(tmp_path, *(cell("1.0") for _ in range(6)), days=2)
    assert [run.started.day for run in History(tmp_path, 2).read()[0]] == [4, 5, 6]
    assert (tmp_path / "runs" / "1-notes.json").exists()


def test_a_damaged_file_costs_one_night_and_is_named(tmp_path):
    play(tmp_path, cell("1.0"), cell("1.0"))
    damaged = min((tmp_path / "runs").iterdir())
    damaged.write_text(damaged.read_text()[:40])
    run = results(cell("1.0"), night=5)
    add_history(run, History(tmp_path, 400), [run])
    assert (decide(run).exit_code, [trend.spans[0].runs for trend in run.history.values()]) == (0, [2])
    assert damaged.name in run.notes[0]


def test_a_kill_in_the_middle_of_a_write_leaves_the_history_whole(tmp_path):
    (tmp_path / "run.json").write_text(play(tmp_path, cell("1.0")).model_copy(update={"id": "next"}).model_dump_json())
    script = """
import os, pathlib
from torchmatrix.history.past_runs import History
from torchmatrix.records.results import Results
os.fsync = lambda file: (os.ftruncate(file, 9), os.kill(os.getpid(), 9))
History(pathlib.Path(), 400).keep(Results.model_validate_json(open("run.json").read()))
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == -9
    runs, problems = History(tmp_path, 400).read()
    assert (len(runs), problems) == (1, [])
