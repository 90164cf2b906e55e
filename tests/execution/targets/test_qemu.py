"""Under a real emulator."""

import os
import platform
import re
import shutil

import pytest

from support.runs import IN_PARALLEL, OLD, QUICK, in_acceptance, model_flags, torchmatrix

pytestmark = pytest.mark.installs
needs_qemu = pytest.mark.skipif(
    not all(map(shutil.which, ("qemu-aarch64", "qemu-x86_64", "aarch64-linux-gnu-g++"))),
    reason="needs an emulator and a cross compiler: sudo apt-get install qemu-user g++-aarch64-linux-gnu",
)


@needs_qemu
@pytest.mark.parametrize("backend", ["onnxruntime", in_acceptance("tvm")])
def test_exported_here_and_run_on_arm(tmp_path, backend):
    flags = (*OLD, "--backend", f"{backend},eager", "--target", "qemu-aarch64")
    flags += tuple(model_flags("nested", "frozen_scale"))
    run = torchmatrix(tmp_path, "run", *flags, *IN_PARALLEL, "--no-cache", config=QUICK)
    right, wrong = run.cell("nested", backend), run.cell("frozen_scale", backend)
    assert (right["status"], right["execution"], right["latency_ms"]) == ("pass", "emulated", None)
    assert (wrong["status"], wrong["execution"]) == ("mismatch", "emulated")
    assert right["ran_on"]["emulator"].startswith("qemu-aarch64 ")
    assert right["runtime_packages"].items() <= right["packages"].items()
    assert len({re.search(r"in runtime (\d+)", run.log(cell))[1] for cell in (right, wrong)}) == 1
    if backend == "tvm":
        assert "aarch64-linux-gnu" in run.log(right)
    assert run.cell("nested", "eager")["status"] == "unavailable"
    page = (run.out / "index.html").read_text(encoding="utf-8")
    assert f"{right['backend_title']} (precision float32) @ qemu-aarch64" in page
    assert right["ran_on"]["emulator"] in page
    assert torchmatrix(tmp_path, "run", *flags).cell("nested", backend)["cached"]


@needs_qemu
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 C library")
@pytest.mark.acceptance
def test_an_older_cpu_is_a_target_and_code_that_it_lacks_is_no_models_fault(tmp_path):
    targets = "{name: old, qemu: x86_64, cpu: Haswell}, {name: wrong, qemu: x86_64, cpu: Haswell, mcpu: skylake-avx512}"
    flags = (*OLD, "--backend", "tvm", *model_flags("healthy"), "--no-cache")
    run = torchmatrix(tmp_path, "run", *flags, config=f"{QUICK}targets: [{targets}]")
    old, wrong = run.results["cells"]
    assert (old["status"], old["ran_on"]["cpu"], wrong["status"], run.exit_code) == ("pass", "Haswell", "error", 3)
    assert "SIGILL" in wrong["message"]


def test_what_is_missing_is_named_with_its_command(tmp_path):
    flags = ("--target", "qemu-aarch64", "--target", "cuda")
    run = torchmatrix(tmp_path, "doctor", *flags, env=os.environ | {"PATH": str(tmp_path)})
    assert run.exit_code == 3
    assert "apt-get install qemu-user" in run.printed or platform.system() != "Linux"
    assert "✗ cuda: There is no NVIDIA GPU" in run.printed
