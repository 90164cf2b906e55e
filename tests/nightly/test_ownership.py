"""Matrices that share a history folder."""

import shutil
import subprocess

from support.records import cell, results
from support.runs import ROOT, torchmatrix, write_files
from torchmatrix.config.config_file import name_of, project_root
from torchmatrix.history.baseline_file import find_baseline
from torchmatrix.history.past_runs import History, own_folder
from torchmatrix.history.trends import add_history
from torchmatrix.report.writing import write_report


def folder_for(history, config):
    return own_folder(history, name_of(config), project_root(config))


def test_a_matrix_keeps_its_name_in_a_clone(tmp_path):
    write_files(tmp_path, {"vision/ci/matrix.yaml": ""})
    for command in ("init -q vision", "-C vision add .", "-C vision -c user.name=a -c user.email= commit -qm a"):
        subprocess.run(["git", *command.split()], cwd=tmp_path, check=True)
    subprocess.run(["git", "clone", "-q", "vision", "checkout"], cwd=tmp_path, check=True)
    names = {str(name_of(tmp_path / folder / "ci" / "matrix.yaml")) for folder in ("vision", "checkout")}
    assert names == {"ci/matrix.yaml of vision"}


def test_and_wherever_its_project_is_put(tmp_path):
    write_files(tmp_path, {f"{folder}/pyproject.toml": "[project]\nname = 'speech'" for folder in "ab"})
    assert name_of(tmp_path / "a" / "matrix.yaml") == name_of(tmp_path / "b" / "matrix.yml")


def test_a_folder_that_is_renamed_with_its_history_keeps_it(tmp_path):
    write_files(tmp_path, {"a/matrix.yaml": ""})
    folder_for(tmp_path / "a" / ".torchmatrix", tmp_path / "a" / "matrix.yaml")
    moved = (tmp_path / "a").rename(tmp_path / "b")
    assert folder_for(moved / ".torchmatrix", moved / "matrix.yaml") == moved / ".torchmatrix"


def test_one_matrix_prunes_none_of_anothers_runs(tmp_path):
    one, other = (folder_for(tmp_path / "history", tmp_path / name / "matrix.yaml") for name in "ab")
    for folder, night, days in ((one, 0, 400), (other, 0, 1), (other, 9, 1)):
        run = results(cell("1.0"), night=night)
        add_history(run, History(folder, days), [run])
    assert [[run.started.day for run in History(folder, 400).read()[0]] for folder in (one, other)] == [[1], [10]]


def test_accept_replaces_only_the_baseline_of_the_runs_own_matrix(tmp_path):
    for name in ("matrix", "edge"):
        run = results(cell("1.0", model=name))
        write_files(tmp_path, {f"{name}.yaml": "torch: 1.12"})
        run.matrix = name_of(tmp_path / f"{name}.yaml")
        write_report(run, tmp_path / name)
        assert torchmatrix(tmp_path, "accept", name).exit_code == 0
    for name in ("matrix", "edge"):
        baseline = find_baseline(None, folder_for(tmp_path / ".torchmatrix", tmp_path / f"{name}.yaml"))
        assert [one.model for one in baseline.cells] == [name]


def test_a_history_of_format_1_goes_whole_to_the_first_matrix(tmp_path):
    history = shutil.copytree(ROOT / "tests" / "format-1" / "history", tmp_path / "history")
    first, second, first_again = (folder_for(history, tmp_path / name) for name in ("a.yaml", "b.yaml", "a.yaml"))
    assert first == first_again
    assert (len(History(first, 400).read()[0]), bool(find_baseline(None, first))) == (2, True)
    assert (History(second, 400).read()[0], find_baseline(None, second)) == ([], None)


def test_a_project_within_another_is_no_rename_of_it(tmp_path):
    write_files(
        tmp_path, {"pyproject.toml": "[project]\nname = 'all'", "svc/pyproject.toml": "[project]\nname = 'svc'"}
    )
    history = tmp_path / "svc" / ".torchmatrix"
    assert folder_for(history, tmp_path / "matrix.yaml") != folder_for(history, tmp_path / "svc" / "matrix.yaml")
