"""Our own calls of quantizers and converters must not fail as if the model had."""

import pytest

from support.runs import NEW, OLD, QUICK, model_flags, torchmatrix, write_files

pytestmark = pytest.mark.installs

MLP = """import torch
def build(): return torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.ReLU(), torch.nn.Linear(32, 8))
def inputs(): return (torch.randn(8, 16),)
"""


def test_each_quantizer_takes_a_file_from_the_dynamo_exporter(tmp_path):
    write_files(tmp_path, {"mlp.py": MLP})
    ways = ("quantization: dynamic", "quantization: static", "quantization: dynamic, reduce_range: true")
    config = f"{QUICK}backends: [{', '.join(f'{{name: onnxruntime, {way}}}' for way in ways)}]"
    cells = torchmatrix(tmp_path, "run", *NEW, "--model", "mlp.py", config=config).results["cells"]
    assert {(cell["route"], cell["status"] in ("pass", "unverified")) for cell in cells} == {("onnx-dynamo", True)}
    dynamic, _, reduced = (cell["accuracy"]["snr_db"] for cell in cells)
    assert dynamic != reduced > 25


@pytest.mark.acceptance
def test_openvino_lists_only_ops_as_unsupported(tmp_path):
    source = """import torch
class Net(torch.nn.Module):
    def forward(self, x): return torch.lgamma(x) + torch.nn.functional.avg_pool2d(x, 1, divisor_override=3)
def build(): return Net()
def inputs(): return (torch.rand(1, 1, 8, 8),)
"""
    write_files(tmp_path, {"net.py": source})
    cell = torchmatrix(tmp_path, "run", *NEW, "--backend", "openvino", "--model", "net.py", config=QUICK).cell()
    ops = [found["message"].split()[0] for found in cell["findings"] if found["kind"] == "unsupported-op"]
    assert "Conversion is failed for" in cell["message"]
    assert ("aten.lgamma.default" in ops, all(op.startswith("aten.") for op in ops)) == (True, True)


@pytest.mark.acceptance
def test_openvino_from_before_convert_model(tmp_path):
    ways = ("route: onnx, dynamic: [batch]", "precision: float16", "route: torchscript")
    config = f"{QUICK}backends: [openvino, {', '.join(f'{{name: openvino, {way}}}' for way in ways)}]"
    flags = ("--pin", "openvino==2022.3.0", *model_flags("healthy"), "--keep-artifacts")
    run = torchmatrix(tmp_path, "run", *OLD, *flags, config=config)
    assert [cell["status"] for cell in run.results["cells"]] == ["pass", "pass", "pass", "unavailable"]
    artifact, recording = (run.out / run.results["cells"][0][key] for key in ("artifact", "recording"))
    flags = ("--model", artifact, "--reference", recording, "--runtime", "openvino==2022.3.0", "--out", "again")
    assert torchmatrix(tmp_path, "run", *flags, "--python", "3.10", config=QUICK).exit_code == 0
