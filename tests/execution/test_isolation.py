import errno
import json
import shutil
import signal
import subprocess

import psutil
import pytest

from support.processes import eventually, has_ended
from support.runs import COMMAND, MODEL_FILES, OLD_TORCH, QUICK, model_flags, torchmatrix
from torchmatrix.execution.supervise import worker
from torchmatrix.targets.observation import Observation

pytestmark = pytest.mark.installs

STACK = ("--torch", OLD_TORCH, "--backend", "eager", "--jobs", "1")


def test_a_crash_a_hang_and_a_memory_blow_up_cost_one_cell_each(tmp_path):
    models = model_flags("segfaults", "hangs", "eats_memory", "exits", "healthy")
    run = torchmatrix(tmp_path, "run", *STACK, *models, config="timeout: 10\nmemory_gb: 1\nlatency_seconds: 0.1")
    assert run.exit_code == 1
    found = [(cell["status"], cell["stage"], (cell["message"] or "")[:31]) for cell in run.results["cells"]]
    assert found == [
        ("crash", "reference", "Killed by SIGSEGV."),
        ("timeout", "reference", "No result within 10 s. The log "),
        ("crash", "reference", "Used more than the memory limit"),
        ("crash", "reference", "The process exited with code 0 "),
        ("pass", None, ""),
    ]
    assert "segfaults.py" in run.log(run.cell("segfaults"))
    assert "hangs.py" in run.log(run.cell("hangs"))
    assert has_ended(int((tmp_path / "daemon.pid").read_text()))


def start_and_wait_for_the_hang(folder):
    shutil.copy(MODEL_FILES / "hangs.py", folder)  # never measured there, so it is not known to be the longer one
    shutil.copy(MODEL_FILES / "healthy.py", folder)
    process = subprocess.Popen([*COMMAND, "run", *STACK, "--model", "healthy.py", "--model", "hangs.py"], cwd=folder)
    pid_file = folder / "daemon.pid"
    eventually(lambda: process.poll() is not None or (pid_file.exists() and pid_file.read_text()))
    return process, [child.pid for child in psutil.Process(process.pid).children(recursive=True)]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_a_partial_report_and_the_next_run_resumes(tmp_path, number):
    process, family = start_and_wait_for_the_hang(tmp_path)
    process.send_signal(number)
    assert process.wait(60) == 130
    assert all(map(has_ended, family))
    results = json.loads((tmp_path / "reports" / "results.json").read_bytes())
    assert [(cell["model"], cell["status"]) for cell in results["cells"]] == [("healthy", "pass")]
    assert (results["interrupted"], len(results["not_run"])) == (True, 1)
    assert "stopped early" in (tmp_path / "reports" / "index.html").read_text(encoding="utf-8")
    assert torchmatrix(tmp_path, "run", *STACK, "--model", "healthy.py").cell()["cached"]


def test_a_killed_host_takes_its_worker_and_cell_along(tmp_path):
    process, family = start_and_wait_for_the_hang(tmp_path)
    assert int((tmp_path / "daemon.pid").read_text()) in family
    process.kill()
    process.wait()
    eventually(lambda: all(map(has_ended, family)), 30)
    assert not (tmp_path / "reports" / "results.json").exists()


def test_cells_can_be_spawned_where_a_fork_is_unsafe(tmp_path, monkeypatch):
    monkeypatch.setattr(worker, "START_METHOD", "spawn")
    flags = ("--torch", OLD_TORCH, "--backend", "torchscript", *model_flags("segfaults", "healthy"))
    assert torchmatrix(tmp_path, "run", *flags, config=QUICK).exit_code == 1
    cells = json.loads((tmp_path / "reports" / "results.json").read_bytes())["cells"]
    assert [cell["status"] for cell in cells] == ["crash", "pass"]


def test_the_hosts_trouble_in_one_cell_does_not_spill_into_the_next(tmp_path, monkeypatch):
    read_events, faults = Observation.read, [OSError(errno.ENOSPC, "No space left on device")]

    def failing_once(seen, events):
        read_events(seen, events)
        if faults and seen.turn_wanted:
            raise faults.pop()

    monkeypatch.setattr(Observation, "read", failing_once)
    assert torchmatrix(tmp_path, "run", *STACK, *model_flags("gelu", "healthy"), config=QUICK).exit_code == 3
    cells = json.loads((tmp_path / "reports" / "results.json").read_bytes())["cells"]
    assert [cell["status"] for cell in cells] == ["error", "pass"]


def test_a_cell_that_the_system_kills_is_tried_once_more(tmp_path):
    (tmp_path / "unlucky.py").write_text(
        "import os, torch\n"
        "if not os.path.exists('killed'):\n"
        "    open('killed', 'w').close()\n"
        "    os.kill(os.getpid(), 9)\n"
        "def build(): return torch.nn.Tanh()\n"
        "def inputs(): return (torch.randn(3),)\n"
    )
    assert torchmatrix(tmp_path, "run", *STACK, "--model", "unlucky.py").cell()["status"] == "pass"


def test_so_is_a_worker_that_it_kills_while_importing(tmp_path):
    (tmp_path / "unlucky.py").write_text(
        "import os\n"
        "if not os.path.exists('killed'):\n"
        "    open('killed', 'w').close()\n"
        "    os.kill(os.getpid(), 9)\n"
        "BACKEND = {'title': 'Unlucky'}\n"
        "def export(model, example, task): return model\n"
        "def load(model, task): return lambda arrays: task.outputs\n"
    )
    run = torchmatrix(
        tmp_path, "run", "--torch", OLD_TORCH, "--backend", "unlucky.py", *model_flags("healthy"), config=QUICK
    )
    assert (run.cell()["status"], run.cell()["stage"]) == ("mismatch", "compare")
