"""Models that could earn a wrong verdict."""

import pytest

from support.runs import OLD, OLD_TORCH, OLDEST_PYTHON, QUICK, model_flags, torchmatrix

pytestmark = pytest.mark.installs

STACK = ("--torch", OLD_TORCH, "--backend", "torchscript")
VERDICTS = {
    "frozen_scale": ("mismatch", "compare", "is scaled by"),
    "input_blind": ("unverified", None, "barely changes"),
    "not_finite": ("pass", None, ""),
    "random_output": ("unverified", None, "same input twice"),
    "writes_to_input": ("pass", None, ""),
    "dies_in_float64": ("pass", None, ""),
    "disk_full": ("error", "reference", "No space left"),
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return torchmatrix(tmp_path_factory.mktemp("run"), "run", *STACK, *model_flags(*VERDICTS), config=QUICK)


@pytest.mark.parametrize("model", VERDICTS)
def test_verdict(run, model):
    cell, (status, stage, words) = run.cell(model), VERDICTS[model]
    assert (cell["status"], cell["stage"]) == (status, stage)
    assert words in (cell["message"] or "")


def test_matrix_yaml_overrides_the_tolerance_and_can_require_a_pass(tmp_path):
    config = QUICK + "tolerances: [{model: frozen_scale, atol: 1}]\nrequire: [{model: input_blind}]"
    run = torchmatrix(tmp_path, "run", *STACK, *model_flags("frozen_scale", "input_blind"), config=config)
    assert run.cell("frozen_scale")["status"] == "pass"
    assert run.cell("frozen_scale")["tolerances"]["output"]["atol"] == 1
    assert run.exit_code == 1


def test_a_file_that_breaks_the_interface_is_a_usage_error_not_a_failure(tmp_path):
    relu, signal = "torch.nn.ReLU()", "(torch.randn(3),)"
    files = {
        "weights": (f"{relu}.state_dict()", signal, "Return a torch.nn.Module"),
        "sizes": (relu, "(1, 3, 224, 224)", "with no tensor in it"),
        "ragged": (relu, "(torch.randn(int(torch.randint(1, 999, ()))),)", "Only the tensors' values may differ"),
        "undeclared": ("__import__('timm')", signal, "PEP 723"),
    }
    for name, (module, inputs, _) in files.items():
        (tmp_path / f"{name}.py").write_text(
            f"import torch\ndef build(): return {module}\ndef inputs(): return {inputs}"
        )
    run = torchmatrix(tmp_path, "run", *STACK, "--model", ",".join(f"{name}.py" for name in files), config=QUICK)
    assert run.exit_code == 2
    for name, (*_, fix) in files.items():
        assert run.cell(name)["status"] == "error"
        assert fix in run.cell(name)["message"]


def test_a_users_weights_are_never_altered(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import torch\n"
        "class Norm(torch.nn.BatchNorm1d):\n"
        "    def forward(self, signal):\n"
        "        assert self.running_mean.eq(0.25).all() and self.weight.eq(1).all()\n"
        "        return super().forward(signal)\n"
        "def build():\n"
        "    norm = Norm(3)\n"
        "    norm.running_mean.fill_(0.25)\n"
        "    return norm\n"
        "def inputs(): return (torch.randn(5, 3),)\n"
    )
    assert torchmatrix(tmp_path, "run", *STACK, "--model", "mine.py", config=QUICK).cell()["status"] == "pass"


def test_a_back_end_that_cannot_be_imported_fails_each_of_its_cells_there(tmp_path):
    flags = (*OLDEST_PYTHON, "--backend", "coreml", "--pin", "coremltools==5.2.0", "--pin", "protobuf==4.21")
    run = torchmatrix(tmp_path, "run", *flags, *model_flags("healthy", "gelu"), config=QUICK)
    assert [(cell["status"], cell["stage"]) for cell in run.results["cells"]] == [("fail", "import")] * 2
    assert "Descriptors cannot" in run.cell("gelu")["message"]


def test_a_plugin_whose_route_needs_inputs_is_named(tmp_path):
    plugin = "BACKEND = {}\ndef route(task): return task.inputs[0]\ndef export(*_): ...\ndef load(*_): ...\n"
    (tmp_path / "hasty.py").write_text(plugin)
    cell = torchmatrix(tmp_path, "run", *OLD, "--backend", "hasty.py", *model_flags("healthy")).cell()
    assert cell["status"] == "error"
    assert "route() of the back end hasty raised IndexError" in cell["message"] and "has no inputs" in cell["message"]
