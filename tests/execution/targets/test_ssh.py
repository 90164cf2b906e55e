"""Against a real sshd on loopback."""

import json
import os
import re
import signal
import subprocess
import time

import numpy as np
import pytest

from support.runs import (
    COMMAND,
    IN_PARALLEL,
    MODEL_FILES,
    OLD,
    QUICK,
    Run,
    in_acceptance,
    model_flags,
    python_of,
    torchmatrix,
)
from support.sshd import PROGRAM, Sshd
from torchmatrix.targets.ssh import shell_word

needs_sshd = pytest.mark.skipif(not PROGRAM, reason="needs sshd: sudo apt-get install openssh-server")
MOODY = str(MODEL_FILES / "moody_backend.py")
FEATURES = {"crash": 3, "hang": 4, "wait": 5, "raise": 6, "terminate": 7, "custom": 8, "fine": 9}
CUSTOM_OP = """import torch, torch.library
library = torch.library.Library("mine", "DEF")
library.define("twice(Tensor x) -> Tensor")
library.impl("twice", lambda x: x * 2, "CPU")
class Net(torch.nn.Module):
    def forward(self, x): return torch.ops.mine.twice(x)
def build(): return Net()
def inputs(): return (torch.randn(1, 8),)
"""


def real(test):
    return needs_sshd(pytest.mark.installs(test))


@pytest.fixture
def sshd(tmp_path_factory):
    server = Sshd(tmp_path_factory.mktemp("sshd"))
    yield server
    server.kill()


def config(target, **more):
    return QUICK + "".join(f"{key}: {json.dumps(value)}\n" for key, value in {"targets": [target], **more}.items())


def moody(folder, sshd, *moods, backend=MOODY, **more):
    for mood in moods:
        (folder / f"{mood}.py").write_text(
            f"import torch\ndef build(): return torch.nn.Linear({FEATURES[mood]}, 2)\n"
            f"def inputs(): return (torch.randn(1, {FEATURES[mood]}),)\n"
        )
    target = sshd.target(python=str(python_of(OLD)), variables={"SIGNAL": str(folder / "signal")})
    return config(target, backends=[backend], models=[f"{mood}.py" for mood in moods], **more)


def until_mid_cell(folder, settings):
    (folder / "matrix.yaml").write_text(settings)
    process = subprocess.Popen([*COMMAND, "run", *OLD], cwd=folder, stdout=subprocess.PIPE, text=True)
    while not (folder / "signal").exists():
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.05)
    return process


def finished(process, folder):
    printed = process.communicate()[0]
    return Run(process.returncode, printed, folder / "reports")


@real
@pytest.mark.parametrize("backends", [["onnxruntime"], in_acceptance(["onnxruntime", "tvm"])], ids="+".join)
def test_a_runtime_is_brought_along_and_started_once(tmp_path, sshd, backends):
    flags = (*OLD, "--backend", ",".join([*backends, "coreml"]), *model_flags("nested", "frozen_scale"))
    run = torchmatrix(tmp_path, "run", *flags, *IN_PARALLEL, config=config(sshd.target()))
    for backend in backends:
        cell = run.cell("nested", backend)
        assert (cell["status"], cell["execution"], cell["target"]) == ("pass", "native", "board")
        assert 0 < cell["latency_ms"]["median"] <= cell["latency_ms"]["p95"]
        assert cell["latency_ms"]["ratio_to_eager"] is None  # eager torch ran on other hardware
        assert cell["ran_on"]["host"] == os.uname().nodename
        assert "torch" not in cell["runtime_packages"]
        assert cell["runtime_packages"].items() <= cell["packages"].items()
        assert run.cell("frozen_scale", backend)["status"] == "mismatch"
    if os.uname().sysname != "Darwin":
        assert "only on macOS" in run.cell("nested", "coreml")["message"]
        assert sshd.logins == 1 + len(backends)  # to look, and then for each runtime
    assert sshd.leftovers() == []


@real
@pytest.mark.acceptance
def test_a_model_that_fails_there_costs_only_its_cell(tmp_path, sshd):
    settings = moody(tmp_path, sshd, "crash", "hang", "raise", "terminate", "custom", "fine", timeout=4)
    (tmp_path / "custom.py").write_text(CUSTOM_OP)
    run = torchmatrix(tmp_path, "run", *OLD, config=settings)
    cells = run.results["cells"]
    assert [cell["status"] for cell in cells] == ["crash", "timeout", "fail", "crash", "unavailable", "pass"]
    assert {cell["stage"] for cell in cells[:-1]} == {"run"}
    assert "needs mine::twice" in run.cell("custom")["message"]
    assert run.cell("crash")["message"] == "Killed by SIGSEGV."
    assert re.search(r"moody_backend.py.*in load", run.log(run.cell("hang")))
    assert (sshd.logins, sshd.leftovers()) == (2, [])
    np.save(tmp_path / "one.npy", np.ones((1, FEATURES["fine"]), np.float32))
    with_one_sample = torchmatrix(tmp_path, "run", *OLD, "--model", "fine.py", "--samples", "one.npy").cell()
    assert (with_one_sample["status"], with_one_sample["execution"]) == ("unverified", "native")
    assert "0 cached" in torchmatrix(tmp_path, "plan", *OLD).printed


@real
def test_a_target_that_fails_the_canary_blames_no_model(tmp_path, sshd):
    settings = moody(tmp_path, sshd, "fine", backend={"name": MOODY, "sick": True})
    run = torchmatrix(tmp_path, "run", *OLD, config=settings)
    assert (run.exit_code, run.cell()["status"], run.cell()["signature"]) == (3, "error", None)
    assert "known to be good: Killed by SIGSEGV" in run.cell()["message"]


@real
def test_a_dropped_connection_is_tried_again(tmp_path, sshd):
    process = until_mid_cell(tmp_path, moody(tmp_path, sshd, "wait"))
    sshd.drop_connections()
    run = finished(process, tmp_path)
    assert (run.exit_code, run.cell()["status"], sshd.leftovers()) == (0, "pass", [])


@real
@pytest.mark.acceptance
def test_killing_sshd_mid_cell_is_an_error_and_leaves_nothing(tmp_path, sshd):
    process = until_mid_cell(tmp_path, moody(tmp_path, sshd, "fine", "wait", "raise"))
    sshd.kill()
    run = finished(process, tmp_path)
    assert ([cell["status"] for cell in run.results["cells"]], run.exit_code) == (["pass", "error", "error"], 3)
    assert "failed 3 times" in run.cell("wait")["message"]
    assert sshd.leftovers() == []


@real
@pytest.mark.parametrize("number", [signal.SIGINT, in_acceptance(signal.SIGKILL)], ids=lambda number: number.name)
def test_ending_the_host_leaves_nothing_there(tmp_path, sshd, number):
    process = until_mid_cell(tmp_path, moody(tmp_path, sshd, "wait"))
    assert list(sshd.work.iterdir())
    process.send_signal(number)
    assert finished(process, tmp_path).exit_code in (130, -signal.SIGKILL)
    assert sshd.leftovers() == []


@real
def test_a_pin_is_not_shown_over_another_version(tmp_path, sshd):
    target = sshd.target(python=str(python_of(OLD, "onnxruntime")))
    flags = (*OLD, "--backend", "onnxruntime", "--pin", "onnxruntime==1.12.0", *model_flags("healthy"))
    cell = torchmatrix(tmp_path, "run", *flags, config=config(target)).cell()
    assert cell["status"] == "unavailable"
    assert "is pinned to 1.12.0" in cell["message"]


@needs_sshd
def test_an_unknown_host_key_is_refused(tmp_path, sshd):
    sshd.known_hosts.write_text("")
    run = torchmatrix(tmp_path, "doctor", "--target", "board", config=config(sshd.target()))
    assert (run.exit_code, sshd.logins, sshd.known_hosts.read_text()) == (3, 0, "")
    assert "Host key verification failed" in run.printed


@pytest.mark.parametrize(
    ("text", "expanded"),
    [
        ("~/venv/bin/python", "/home/pi/venv/bin/python"),
        ("/opt/cuda:$A:${A}x", "/opt/cuda:a b:a bx"),
        ("it's `id` $(id) $1 \"; \\ * ~", "it's `id` $(id) $1 \"; \\ * ~"),
        ("", ""),
    ],
)
def test_text_stays_text_in_the_other_shell(text, expanded):
    command = ["/bin/sh", "-c", f"printf '[%s]' {shell_word(text)}"]
    assert subprocess.check_output(command, env={"HOME": "/home/pi", "A": "a b"}, text=True) == f"[{expanded}]"


@real
def test_data_generation_and_memory_are_measured_there(tmp_path, sshd):
    settings = config(sshd.target(python=str(python_of(OLD, "onnxruntime")))).replace("memory: false", "memory: true")
    run = torchmatrix(
        tmp_path, "run", *OLD, "--backend", "onnxruntime", *model_flags("scored", "decoders"), config=settings
    )
    scored, decoder = run.results["cells"]
    assert (scored["accuracy"]["samples"], scored["accuracy"]["value"]) == (600, scored["accuracy"]["eager"])
    assert decoder["generation"] == {"steps": 16, "left_at": None, "own_cache": True}
    assert scored["peak_memory_mb"] > 0
