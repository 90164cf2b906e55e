"""Relay and tvmc, on a real vendor's fork: EdgeCortix MERA 1.6, which calls itself TVM 1.6.0."""

import json
import platform
import shutil
import subprocess

import pytest

from support.runs import QUICK, torchmatrix

pytestmark = [
    pytest.mark.installs,
    pytest.mark.acceptance,
    pytest.mark.skipif(not shutil.which("micromamba"), reason="needs micromamba, for the SDK's system libraries"),
    pytest.mark.skipif((platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="the SDK is for that"),
]

SYSTEM = ("python=3.10", "pip", "glog=0.4", "libstdcxx-ng>=13", "onednn=2")
PACKAGES = ("mera-tvm-full==1.6.0", "torch==1.12.1", "torchvision==0.13.1", "numpy<1.24", "scipy<1.12", "onnx==1.13.1")
SAVE = """import torch
net = torch.nn.Sequential(torch.nn.Conv2d(1, 4, 3), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(144, 10))
torch.jit.trace(net.eval(), torch.rand(1, 1, 8, 8)).save("saved.pt")"""
KEEPS_SOME = """import torch
class Net(torch.nn.Module):
    def forward(self, x): return x[torch.nonzero(x > 0)[:, 0]] * 2
def build(): return Net()
def inputs(): return (torch.randn(16),)"""


@pytest.fixture
def sdk(tmp_path):
    # micromamba lists it in ~/.conda. Under another name, the tests beside this one would build on its Python.
    prefix = tmp_path / ".conda-sdk"
    subprocess.run(
        ["micromamba", "create", "--yes", "--quiet", "--prefix", prefix, "-c", "conda-forge", *SYSTEM], check=True
    )
    subprocess.run([prefix / "bin" / "pip", "install", "--quiet", *PACKAGES, "pyyaml", "packaging"], check=True)
    # Where `uname -p` is "unknown", as on Debian, it looks for the library of an Arm board.
    (library,) = prefix.glob("lib/python3.10/site-packages/tvm/libmeradna-full.x86.so")
    (prefix / "lib" / "libmeradna-full.aarch64.so").symlink_to(library)
    yield prefix
    shutil.rmtree(prefix)


def test_a_fork_is_used_for_what_it_can_do(tmp_path, sdk):
    subprocess.run([sdk / "bin" / "python", "-c", SAVE], cwd=tmp_path, check=True)
    (tmp_path / "keeps_some.py").write_text(KEEPS_SOME)
    python = {"path": str(sdk / "bin" / "python"), "variables": {"LD_LIBRARY_PATH": str(sdk / "lib")}}

    def run(backends, models, *flags):
        config = f"{QUICK}python: [{json.dumps(python)}]\nbackends: [{backends}]\nmodels: [{models}]"
        return torchmatrix(tmp_path, "run", *flags, config=config)

    saved, detector = "{file: saved.pt, input_shapes: '1,1,8,8'}", "fasterrcnn_mobilenet_v3_large_fpn"
    cells = run("tvm, {name: tvm, route: tvmc-onnx}", f"{saved}, inception_v3, unet_small").results["cells"]
    assert [(cell["route"], cell["status"]) for cell in cells] == [("relay", "pass"), ("tvmc-onnx", "pass")] * 3

    dynamic = run("tvm", f"keeps_some.py, {detector}")
    assert [cell["status"] for cell in dynamic.results["cells"]] == ["pass", "pass"]
    assert "Relay's VM" in dynamic.log(dynamic.cell("keeps_some"))

    from_a_trace = run("{name: tvm, route: tvmc}", saved).cell()
    assert (from_a_trace["status"], from_a_trace["stage"]) == ("fail", "convert")
    assert "keep_quantized_weight" in from_a_trace["message"]  # as its own tvmc command says

    for cell in run("{name: tvm, executor: graph}, {name: tvm, route: tvmc-onnx}", "keeps_some.py").results["cells"]:
        assert (cell["status"], "The graph executor takes no shape" in cell["message"]) == ("fail", True)

    if shutil.which("qemu-aarch64") and shutil.which("aarch64-linux-gnu-g++"):
        crossed = run("tvm", saved, "--target", "qemu-aarch64", "--keep-artifacts")
        header = (crossed.out / crossed.cell()["artifact"]).read_bytes()[:20]
        assert (crossed.cell()["status"], header[18:]) == ("converted", b"\xb7\x00")  # ELF's number for AArch64
