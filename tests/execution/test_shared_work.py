import pytest

from support.runs import MODEL_FILES, OLD, QUICK, model_flags, torchmatrix

pytestmark = pytest.mark.installs
COLUMNS = "backends: [onnxruntime, {name: onnxruntime, optimization: none}, {name: onnxruntime, opset: 11}]\n"
UNSEEDED = """
import os, torch
def build():
    torch.manual_seed(os.getpid())
    return torch.nn.Linear(4, 4)
def inputs(): return (torch.randn(2, 4),)
"""


def taken(run, model):
    logs = (run.log(cell) for cell in run.results["cells"] if cell["model"] == model)
    return [[name for name in ("eager_float64.npz", "model.onnx") if f"{name} is from another" in log] for log in logs]


def test_a_reference_and_an_export_are_made_once_where_they_would_be_the_same(tmp_path):
    (tmp_path / "unseeded.py").write_text(UNSEEDED)
    (tmp_path / "hooked.py").write_text((MODEL_FILES / "healthy.py").read_text() + "def setup(backend): pass")
    models = (*model_flags("frozen_scale"), "--model", "unseeded.py", "--model", "hooked.py")
    run = torchmatrix(tmp_path, "run", *OLD, *models, "--jobs", "1", "--no-cache", config=QUICK + COLUMNS)
    assert taken(run, "frozen_scale") == [[], ["eager_float64.npz", "model.onnx"], ["eager_float64.npz"]]
    assert taken(run, "unseeded") == taken(run, "hooked") == [[], [], []]
    assert [cell["status"] for cell in run.results["cells"]] == ["mismatch"] * 3 + ["pass"] * 6
    first, second, _ = (cell["findings"] for cell in run.results["cells"][:3])
    assert first == second != []
    again = torchmatrix(tmp_path, "run", *OLD, *models)
    assert [cell["cached"] for cell in again.results["cells"]] == [True] * 9
