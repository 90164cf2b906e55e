"""A kept artifact has the model's own names, as its runtime reads them."""

from pathlib import Path

import numpy as np
import pytest

from support.runs import MODEL_FILES, NEW, OLD, QUICK, in_acceptance, torchmatrix

pytestmark = pytest.mark.installs

INPUTS = ["linear", "state_hidden"]
OUTPUTS = ["logits", "sigmoid", "spread_mean", "spread_std", "state_hidden_out"]
CASES = ("--torch", "2.14", "--python", "3.11")


@pytest.mark.parametrize(
    ("stack", "backends"),
    [
        (OLD, "onnxruntime, coreml, openvino"),
        in_acceptance(NEW, "onnxruntime, coreml, openvino"),
        in_acceptance(CASES, "{name: onnxruntime, exporter: torchscript}, coreml, openvino, litert"),
        in_acceptance(CASES, "{name: onnxruntime, precision: float16}, {name: openvino, precision: int8}"),
    ],
)
def test_kept_files_have_the_models_names(tmp_path, stack, backends):
    file = MODEL_FILES / "named.py"
    config = f"{QUICK}backends: [{backends}]\nmodels: [{file}, {{file: '{file}:twice', name: twice}}]"
    if stack == OLD:  # its coremltools cannot return one tensor twice
        config += "\nexclude: [{model: twice, backend: coreml}]"
    run = torchmatrix(tmp_path, "run", *stack, "--keep-artifacts", config=config)
    for cell in run.results["cells"]:
        if cell["status"] not in ("pass", "converted"):
            # Without VNNI, OpenVINO's int8 kernels saturate on so small a layer.
            assert (cell["backend"], cell["lossy"]) == ("openvino", True) and "signal-to-noise" in cell["message"]
            assert "vnni" not in Path("/proc/cpuinfo").read_text()
    for cell in (cell for cell in run.results["cells"] if cell["model"] == "named"):
        # A recording has the names that the runtime gave for the file.
        names = [name for name in np.load(run.out / cell["recording"]).files if not name.startswith("__")]
        assert names == INPUTS + OUTPUTS, cell["backend"]
