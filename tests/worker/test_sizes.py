"""Dynamic dimensions, down to 1 and to both ends of a stated range. On real torch and real back ends."""

import pytest

from support.runs import MODEL_FILES, NEW, OLD, QUICK, in_acceptance, run_python, torchmatrix, write_files

pytestmark = pytest.mark.installs

OWN_EXPORT = """
import torch
class Squeezed(torch.nn.Sequential):
    def forward(self, x): return super().forward(x).squeeze()
def build(): return torch.nn.Linear(8, 3)
def inputs(): return (torch.randn(4, 8),)
def export_for(backend, model, example, folder):
    torch.onnx.export(Squeezed(model), example, str(folder / "m.onnx"), input_names=["x"], dynamic_axes={"x": [0]})
    return folder / "m.onnx"
"""
FINISH = """
import numpy, own, pathlib, torch
torch.manual_seed(0)
model, x = own.build(), torch.randn(3, 4, 8)
own.export_for("", model, own.inputs(), pathlib.Path())
numpy.savez("m.npz", x=x.numpy(), y=model(x).detach().numpy())
"""
BOUNDED_EXPORT = """
import torch
def build(): return torch.nn.Linear(8, 3)
def inputs(): return (torch.randn(4, 8),)
def export_for(backend, model, example, folder):
    import openvino
    torch.onnx.export(model, example, str(folder / "m.onnx"), input_names=["x"], dynamic_axes={"x": [0]})
    converted = openvino.convert_model(str(folder / "m.onnx"), input=openvino.PartialShape("[2..8,8]"))
    openvino.save_model(converted, str(folder / "m.xml"), compress_to_fp16=False)
    return folder / "m.xml"
"""
LEFT_PADDED = """
import torch
class Attends(torch.nn.Module):
    def forward(self, signal, mask):
        weights = signal.sum(-1).masked_fill(mask == 0, float("-inf")).softmax(-1)
        return (weights[..., None] * signal).sum(1)
def build(): return Attends()
def inputs(): return torch.randn(2, 6, 4), torch.tensor([[0, 0, 1, 1, 1, 1], [1] * 6])
"""


def run_sized(folder, stack, backends, *models, shape="4,16,8", files=()):
    listed = [
        f"{{file: '{MODEL_FILES / 'sized.py'}:{name}', name: {name}, input_shapes: '{shape}'}}" for name in models
    ]
    config = f"{QUICK}backends: [{backends}]\nmodels: [{', '.join([*listed, *files])}]"
    return torchmatrix(folder, "run", *stack, config=config)


def statuses(run):
    return [cell["status"] for cell in run.results["cells"]]


def test_a_traced_model_is_checked_down_to_one_or_says_why_not(tmp_path):
    write_files(tmp_path, {"own.py": OWN_EXPORT, "padded.py": LEFT_PADDED})
    models = ("Plain", "Squeezes", "AloneDiffers", "Wide", "Spread")
    backends = "{name: onnxruntime, dynamic: [batch, sequence]}"
    run = run_sized(tmp_path, OLD, backends, *models, files=["padded.py"])
    assert statuses(run) == ["pass", "pass", "mismatch", "pass", "pass", "pass"]
    assert [run.cell(name)["message"] for name in ("Plain", "Squeezes", "padded")] == [None] * 3
    assert "on the size (1, " in run.cell("AloneDiffers")["message"]
    assert run.cell("Wide")["message"].startswith("`sequence` was not checked below 8. At 1, eager torch raises")
    assert run.cell("Spread")["message"] == "`sequence` was not checked below 2. At 1, eager torch gives NaN."
    own = run_sized(tmp_path, OLD, "{name: onnxruntime, dynamic: [batch]}", files=["own.py"]).cell()
    assert (own["status"], own["route"], "on the size (1, 8)" in own["message"]) == ("mismatch", "own", True)


def test_both_ends_of_a_range_are_checked_and_a_bad_one_is_no_failure(tmp_path):
    backends = "{name: onnxruntime, dynamic: {batch: 2..4, sequence: 1..50}}"
    run = run_sized(tmp_path, OLD, backends, "AloneDiffers", "LongDiffers", "Wide", "Positions")
    assert (statuses(run), run.exit_code) == (["pass", "mismatch", "error", "error"], 2)
    assert "(4, 50, 8)" in run.cell("LongDiffers")["message"]
    assert "does not take `sequence` 1, where the range in `dynamic` ends" in run.cell("Wide")["message"]
    assert "does not take `batch` 4 and `sequence` 50" in run.cell("Positions")["message"]
    backends = "{name: onnxruntime, dynamic: {batch: 1..3}}, {name: onnxruntime, dynamic: {batch: 1..9000000}}"
    outside, huge = run_sized(tmp_path, OLD, backends, "Plain").results["cells"]
    assert (outside["status"], "this model's example has 4" in outside["message"]) == ("error", True)
    assert (huge["status"], "would take 4,608 MB" in huge["message"]) == ("error", True)


@pytest.mark.acceptance
def test_torch_export_goes_down_to_one(tmp_path):
    run = run_sized(tmp_path, NEW, "{name: onnxruntime, dynamic: [batch]}", "Squeezes", "AloneDiffers")
    assert statuses(run) == ["pass", "mismatch"]
    assert run.cell("Squeezes")["message"] is None
    assert "on the size (1, 16, 8)" in run.cell("AloneDiffers")["message"]


@pytest.mark.acceptance
def test_violated_constraints_are_printed_with_their_cause(tmp_path):
    run = run_sized(tmp_path, NEW, "{name: executorch, dynamic: [batch]}", "FixedBatch", shape="1,16,8")
    assert "Constraints violated (batch): You marked batch as dynamic" in run.printed


@pytest.mark.acceptance
def test_a_finished_file_is_checked_at_other_sizes_only_beside_its_model(tmp_path):
    write_files(tmp_path, {"own.py": OWN_EXPORT})
    run_python(OLD, tmp_path, FINISH, "onnxruntime")
    backends = "backends: [{name: onnxruntime, dynamic: batch}, {name: onnxruntime, dynamic: batch=1..8}]"
    flags = ("--model", "m.onnx", "--pin", "onnxruntime==1.13.1")
    for reference, expected in (("own.py", ["mismatch"] * 2), ("m.npz", ["pass", "unverified"])):
        run = torchmatrix(tmp_path, "run", *OLD, *flags, "--reference", reference, config=QUICK + backends)
        assert statuses(run) == expected
    assert all("no other size was checked" in cell["message"] for cell in run.results["cells"])


@pytest.mark.acceptance
def test_a_range_that_an_own_export_declares_is_kept_to(tmp_path):
    write_files(tmp_path, {"bounded.py": BOUNDED_EXPORT})
    backends = ", ".join(f"{{name: openvino, dynamic: {one}}}" for one in ("batch", "batch=2..8", "batch=1..8"))
    run = run_sized(tmp_path, OLD, backends, files=["bounded.py"])
    assert statuses(run) == ["pass", "pass", "fail"]
    assert "takes `x` no smaller than (2, 0)" in run.results["cells"][0]["message"]


@pytest.mark.parametrize(
    ("stack", "names"),
    [
        in_acceptance(OLD, ["torchscript", "coreml", "openvino"]),
        in_acceptance(NEW, ["onnxruntime", "coreml", "tvm", "openvino", "executorch", "inductor", "aotinductor"]),
    ],
    ids=["old", "new"],
)
@pytest.mark.parametrize("dynamic", ["[batch]", "{batch: 1..5}"], ids=["list", "range"])
def test_each_back_end_meets_a_batch_of_one(tmp_path, stack, names, dynamic):
    backends = ", ".join(f"{{name: {name}, dynamic: {dynamic}}}" for name in names)
    run = run_sized(tmp_path, stack, backends, "Plain", "AloneDiffers")
    for name in names:
        assert run.cell("Plain", name)["max_abs_error"] < 1e-5
        wrong = run.cell("AloneDiffers", name)
        assert wrong["status"] == ("pass" if name == "inductor" else "mismatch")  # which compiles again for 1
