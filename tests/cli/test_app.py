import os
import subprocess
import sys
import zipfile

import pytest

from support.runs import COMMAND, ROOT, Run, torchmatrix
from torchmatrix.config.references import zoo

ONE_CELL = ("--model", "digits_cnn", "--backend", "eager")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "--trch", "1.12"], "--trch"),
        (["run", "--timeout", "0"], "--timeout"),
        (["run", "--config", "nowhere.yaml"], "Cannot read nowhere.yaml"),
        (["plan", "--backend", "corml"], "Did you mean coreml?"),
        (["run", "--torch", "1.11", "1.12"], "`1.12` belongs to no flag. Join several values with commas"),
        (["rnu"], "rnu"),
    ],
)
def test_wrong_usage_exits_2(no_settings, tmp_path, words, message):
    run = torchmatrix(tmp_path, *words)
    assert run.exit_code == 2
    assert message in run.printed


def test_plan_installs_nothing(index, tmp_path):
    run = torchmatrix(tmp_path, "plan", "--torch", "1.12,9.99", *ONE_CELL)
    assert run.exit_code == 0
    assert "torch 1.12.1, torchvision 0.13.1" in run.printed
    assert "2 cells: 0 cached, 1 cannot run. 1 environment: 1 to build." in run.printed
    assert {path.name for path in (tmp_path / "store").iterdir()} == {"answers", "downloads"}
    assert "0 environments" in torchmatrix(tmp_path, "cache").printed


def test_an_index_that_is_down_gives_a_report_of_errors_and_exit_3(index, tmp_path):
    index.broken_paths = "/"
    run = torchmatrix(tmp_path, "run", *ONE_CELL)
    assert (run.exit_code, run.cell()["status"], run.cell()["stage"]) == (3, "error", "install")
    assert (run.out / "index.html").exists()
    assert "\x1b" not in run.printed


def test_a_run_in_which_no_cell_can_exist_is_not_green(index, tmp_path):
    run = torchmatrix(tmp_path, "run", "--torch", "9.99", *ONE_CELL)
    assert (run.exit_code, run.cell()["status"]) == (3, "unavailable")
    assert run.results.keys() >= {"format", "cells", "changes", "verdict", "bisections", "diagnoses"}


def test_a_closed_pipe_costs_neither_the_report_nor_the_exit_code(index, tmp_path):
    with subprocess.Popen([*COMMAND, "run", "--torch", "9.99", *ONE_CELL], stdout=subprocess.PIPE) as process:
        process.stdout.close()
    assert process.returncode == 3
    assert (tmp_path / "reports" / "index.html").exists()


def test_an_unwritable_report_folder_is_refused_before_the_run(index, tmp_path):
    (tmp_path / "taken").touch()
    run = torchmatrix(tmp_path, "run", "--torch", "9.99", *ONE_CELL, "--out", "taken")
    assert run.exit_code == 2
    assert "Name another --out" in run.printed


def test_nox_lists_its_sessions_without_a_network(empty_index):
    nowhere = {"PIP_INDEX_URL": empty_index.url, "HTTPS_PROXY": f"http://{empty_index.host}"}
    listed = subprocess.check_output([sys.executable, "-m", "nox", "-l"], cwd=ROOT, env=os.environ | nowhere, text=True)
    for session in (
        "matrix",
        "stack(torch-1.11)",
        "stack(torch-1.12)",
        "stack(torch-latest)",
        "tests",
        "lint",
        "typecheck",
    ):
        assert f" {session} -> " in listed


@pytest.mark.installs
def test_the_wheel_runs_the_zoo_outside_the_checkout_beside_a_users_own_models_package(tmp_path):
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, ROOT], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {f"torchmatrix/zoo/{name}.py" for name in zoo()} <= set(archive.namelist())
        archive.extractall(tmp_path / "site")
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / "__init__.py").write_text("raise SystemExit('the wrong models')")
    variables = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    subprocess.run([*COMMAND, "run", "--torch", "1.12", *ONE_CELL], cwd=tmp_path, env=variables, check=True)
    run = Run(0, "", tmp_path / "reports")
    assert (run.cell()["status"], run.cell()["cached"]) == ("pass", False)
