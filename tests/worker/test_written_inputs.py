import pytest

from support.runs import NEW, QUICK, torchmatrix, write_files

pytestmark = pytest.mark.installs

WRITES = """
import torch
class Writes(torch.nn.Module):
    def forward(self, other, signal): return signal.add_(1).tanh() + other
def build(): return Writes()
def inputs(): return torch.randn(4, 16), torch.randn(4, 16)
"""
OWN_EXPORT = """
def export_for(backend, model, example, folder):
    from executorch.exir import to_edge
    (folder / "m.pte").write_bytes(to_edge(torch.export.export(model, example)).to_executorch().buffer)
    return folder / "m.pte"
"""


def test_an_input_that_executorch_returns_is_named(tmp_path):
    write_files(
        tmp_path, {"writes.py": WRITES, "own.py": WRITES + OWN_EXPORT, "reads.py": WRITES.replace("add_", "add")}
    )
    run = torchmatrix(
        tmp_path, "run", *NEW, "--backend", "executorch", "--model", "writes.py,own.py,reads.py", config=QUICK
    )
    said = ["The model writes to `signal`, and the artifact returns it as output 0."]
    assert [
        (cell["status"], [found["message"] for found in cell["findings"] if found["kind"] == "written-input"])
        for cell in run.results["cells"]
    ] == [("pass", said), ("pass", said), ("pass", [])]
