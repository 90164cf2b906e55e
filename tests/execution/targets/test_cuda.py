"""The GPU's cells pass where there is one. Without one they still export, and never pass."""

import ctypes
import os
import platform
import shutil
import subprocess

import pytest

from support.runs import NEW, OLD, QUICK, model_flags, torchmatrix
from torchmatrix.worker.cuda import has_code_for, preload

TORCH_1_12 = ["sm_37", "sm_50", "sm_60", "sm_70"]


@pytest.mark.parametrize(
    ("built_for", "card", "runs"),
    [
        (TORCH_1_12, "7.5", True),
        (TORCH_1_12, "8.0", False),
        (TORCH_1_12, "3.5", False),
        (["sm_80", "sm_86"], "8.9", True),
        (["sm_86"], "8.0", False),
        (["sm_86", "compute_86"], "12.0", True),
        (["sm_90a", "compute_90a"], "9.0", True),
        (["sm_100a", "compute_100a"], "10.3", False),
        (["sm_100f"], "10.3", True),
        (["sm_100", "sm_120"], "12.1", True),
    ],
)
def test_whether_a_build_suits_the_card(built_for, card, runs):
    assert has_code_for(built_for, card) is runs


@pytest.mark.skipif(platform.system() != "Linux" or not shutil.which("g++"), reason="needs Linux and g++")
def test_a_library_finds_what_it_links_to_in_nvidias_wheels(tmp_path, monkeypatch):
    needed, user = tmp_path / "nvidia/cu13/lib/libmadeup.so.13", tmp_path / "user.so"
    needed.parent.mkdir(parents=True)
    for code, output, flags in [
        ("int version() { return 13; }", needed, [f"-Wl,-soname,{needed.name}"]),
        ("int version(); int ask() { return version(); }", user, ["-xnone", needed]),
    ]:
        subprocess.run(["g++", "-shared", "-fPIC", "-xc", "-", "-o", output, *flags], input=code.encode(), check=True)
    with pytest.raises(OSError, match="cannot open shared object"):
        ctypes.CDLL(str(user))
    monkeypatch.syspath_prepend(tmp_path)
    preload("madeup")
    assert ctypes.CDLL(str(user)).ask() == 13


@pytest.mark.installs
@pytest.mark.skipif(platform.machine() != "x86_64", reason="onnxruntime-gpu has no wheel")
def test_the_gpu_package_takes_the_pins(tmp_path):
    flags = ("--backend", "onnxruntime", "--pin", "onnxruntime==1.12.0,1.13.1", "--model", "digits_cnn")
    printed = torchmatrix(tmp_path, "plan", *OLD, *flags, "--target", "cpu,cuda").printed
    assert all(f"{name} {v}" in printed for name in ("onnxruntime", "onnxruntime-gpu") for v in ("1.12.0", "1.13.1"))


@pytest.mark.installs
def test_without_a_gpu_it_exports_and_is_unavailable(tmp_path):
    flags = (*OLD, "--backend", "eager,torchscript", "--target", "cuda", *model_flags("frozen_scale"))
    run = torchmatrix(tmp_path, "run", *flags, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert run.exit_code == 3
    for cell in run.results["cells"]:
        assert (cell["status"], cell["execution"]) == ("unavailable", None)
        assert "NVIDIA GPU" in cell["message"]
    assert "frozen-value" in [finding["kind"] for finding in run.cell(backend="torchscript")["findings"]]


@pytest.mark.installs
@pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs an NVIDIA GPU")
def test_with_a_gpu_it_passes_and_says_which(tmp_path):
    flags = (*NEW, "--backend", "eager,inductor,onnxruntime", "--target", "cuda", "--model", "unet_small")
    for cell in torchmatrix(tmp_path, "run", *flags, config=QUICK).results["cells"]:
        assert (cell["status"], cell["execution"]) == ("pass", "native")
        assert cell["ran_on"].keys() >= {"gpu", "driver"}
