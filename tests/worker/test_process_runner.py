"""A runner that is a shell script."""

import re

import numpy as np
import pytest

from support.runs import OLD, ROOT, torchmatrix, write_files
from torchmatrix.judge.status import STATUS_FOR
from torchmatrix.worker.plugin import Task, process_runner
from torchmatrix.worker.protocol.stages import Stopped, stage
from torchmatrix.worker.run.timing import TimedRunner

COPY = 'cp "$call/input_0.npy" "$call/output_0.npy"'
MODEL = "import torch\ndef build(): return torch.nn.{}\ndef inputs(): return (torch.randn(2, 4),)\n"


def runner_of(folder, body, program="sh"):
    task = Task(folder, {}, 1, None, "module")
    return TimedRunner(process_runner([program, "-c", f"while read -r call; do {body}; done"], task), task)


def test_its_outputs_and_its_own_time_come_back(tmp_path):
    run, given = runner_of(tmp_path, f'{COPY}; echo \'{{"ms": 2.5, "error": null}}\''), np.arange(6).reshape(2, 3).T
    (output,), ms = run([given])
    assert (output.tolist(), ms, run.tells_time, list(tmp_path.iterdir())) == (given.tolist(), 2.5, True, [])


@pytest.mark.parametrize(
    ("body", "status", "said"),
    [
        ('echo \'{"error": "no kernel for Relu"}\'', "fail", "no kernel for Relu"),
        ("kill -SEGV $$", "crash", "SIGSEGV"),
        ("sh -c 'kill -ABRT $$' || exit", "crash", "SIGABRT"),
        ("exit 3", "crash", "code 3"),
        ("no-such-runtime || exit", "unavailable", "cannot start a program"),
        ("exit 0", "error", "without an answer"),
        ("echo loading", "error", "answered `loading`"),
        ("echo '{}'", "error", "wrote no output_0.npy"),
        (f"{COPY}; touch \"$call/output_2.npy\"; echo '{{}}'", "error", "wrote no output_1.npy"),
        ("echo 1 > \"$call/output_0.npy\"; echo '{}'", "error", "cannot read"),
        (f'{COPY}; echo \'{{"ms": "fast"}}\'', "error", "gave `ms` as 'fast'"),
    ],
)
def test_only_its_runtimes_failure_counts_against_the_model(tmp_path, body, status, said):
    with pytest.raises(Stopped, match=said) as raised, stage("run"):
        runner_of(tmp_path, body)([np.zeros(2)])
    assert STATUS_FOR[raised.value.stop.reason] == status


def test_an_earlier_calls_output_is_never_taken(tmp_path):
    run = runner_of(tmp_path, f"[ $seen ] || {COPY}; seen=1; echo '{{}}'")
    run([np.zeros(2)])
    with pytest.raises(Stopped, match="wrote no output_0"):
        run([np.zeros(2)])


@pytest.mark.parametrize("name", ["missing", "without-a-shebang"])
def test_a_program_that_cannot_start_is_unavailable(tmp_path, name):
    (tmp_path / "without-a-shebang").touch(0o755)
    with pytest.raises(Stopped, match=f"{name} cannot be started") as raised:
        runner_of(tmp_path, "", program=tmp_path / name)
    assert STATUS_FOR[raised.value.stop.reason] == "unavailable"


@pytest.mark.installs
def test_the_manuals_script_passes_a_model_fails_another_and_is_never_cached(tmp_path):
    manual = (ROOT / "docs" / "plugins.md").read_text(encoding="utf-8")
    files = {name: text for text, name in re.findall(r"```\w+\n(# (echo\.\w+)\n.*?)```", manual, re.S)}
    write_files(tmp_path, files | {"same.py": MODEL.format("Identity()"), "other.py": MODEL.format("ReLU()")})
    config = "{backends: echo.py, models: [same.py, other.py], latency_seconds: 0.01}"
    run = torchmatrix(tmp_path, "run", *OLD, config=config)
    same, other = run.results["cells"]
    assert "cannot see what its runner, sh, loads" in run.printed
    assert "0 cached" in torchmatrix(tmp_path, "plan", *OLD).printed
    assert (same["status"], other["status"]) == ("pass", "mismatch")
    assert (same["latency_ms"]["median"], same["peak_memory_mb"]) == (1.5, 20)

    write_files(tmp_path, {"echo.sh": re.sub(r"\{.*\}", "{}", files["echo.sh"])})
    silent = torchmatrix(tmp_path, "run", *OLD, "--model", "same.py").cell()
    assert (silent["status"], silent["latency_ms"], silent["peak_memory_mb"]) == ("pass", None, None)
