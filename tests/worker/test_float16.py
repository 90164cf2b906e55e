"""float16 must mean float16, although this machine's runtimes compute it in float32."""

import shutil

import pytest

from support.runs import MODEL_FILES, NEW, OLD, QUICK, in_acceptance, torchmatrix, write_files

pytestmark = pytest.mark.installs

MODELS = MODEL_FILES / "in_float16.py"
HALF = "{name: %s, precision: float16}"
KNOWN = f"""import runpy, torch
known = runpy.run_path({str(MODELS)!r})
inputs = known["inputs"]
"""
OWN = KNOWN + "def export_for(backend, model, example, folder): return known['halved'](folder, model, example)\n"


def run_models(folder, stack, backend, *names, flags=()):
    listed = ", ".join(f"{{file: '{MODELS}:{name}', name: {name}}}" for name in names)
    config = f"{QUICK}backends: [{HALF % backend}]\nmodels: [{listed}]"
    return torchmatrix(folder, "run", *stack, *flags, config=config)


def statuses(run):
    return {cell["model"]: cell["status"] for cell in run.results["cells"]}


@pytest.mark.parametrize(
    ("stack", "backend"),
    [(OLD, "onnxruntime"), (NEW, "openvino"), in_acceptance(NEW, "onnxruntime"), in_acceptance(OLD, "openvino")],
)
def test_what_float16_spoils_is_a_mismatch_and_nothing_else_is(tmp_path, stack, backend):
    wanted = dict.fromkeys(["Overflows", "Underflows", "LosesPrecision"], "mismatch")
    wanted |= {"Masked": "pass", "LongSum": "pass", "WideNorm": "pass" if backend == "openvino" else "mismatch"}
    run = run_models(tmp_path, stack, backend, *wanted)
    assert statuses(run) == wanted
    said = {name: run.cell(name)["message"] for name in wanted}
    has_no_module_names = (backend, run.cell("Overflows")["route"]) == ("openvino", "export")
    layer = "the MatMul node `linear_1/" if has_no_module_names else "`block.2` ("
    assert said["Overflows"].startswith(f"float16 overflows first in {layer}")
    assert "e+06, above 65,504" in said["Overflows"]
    assert said["Underflows"].startswith("float16 underflows first in")
    assert "loses too much precision first in the Add node" in said["LosesPrecision"]
    assert "whose largest value is 3e+03" in said["LosesPrecision"]
    assert run.cell("LosesPrecision")["reason"] == "wrong-in-float16"


def test_a_file_of_others_is_seen_to_be_float16_inside_on_any_runtime(tmp_path):
    files = {f"{name}.py": f"{OWN}build = known[{name!r}]\n" for name in ("Overflows", "Masked")}
    write_files(tmp_path, files)
    flags = ("--backend", "onnxruntime", "--runtime", "onnxruntime==1.16.3")
    run = torchmatrix(tmp_path, "run", *OLD, "--model", ",".join(files), *flags, "--keep-artifacts", config=QUICK)
    assert statuses(run) == {"Overflows": "mismatch", "Masked": "pass"}
    assert "Masked on ONNX Runtime (precision float16)" in run.printed
    shutil.copy(run.out / run.cell("Overflows")["artifact"], tmp_path / "shipped.onnx")
    recording = shutil.copy(run.out / run.cell("Overflows")["recording"], tmp_path)
    cell = torchmatrix(tmp_path, "run", "--model", "shipped.onnx", "--reference", recording, *flags).cell()
    assert (cell["status"], "overflows first in `block.2`" in cell["message"]) == ("mismatch", True)
    assert torchmatrix(tmp_path, "run", "--model", "shipped.onnx", *flags).cell()["reason"] == "wrong-in-float16"


@pytest.mark.acceptance
def test_the_data_set_loops_and_edge_inputs_are_rounded_too(tmp_path):
    scales = KNOWN + "build = known['Scales']\n"
    loop = """import torch
class Loop(torch.nn.Module):
    def forward(self, x, n):
        for _ in range(int(n)):
            x = x * %s
        return torch.nn.functional.layer_norm(x, [16])
def build(): return torch.jit.script(Loop())
def inputs(): return torch.randn(4, 16), torch.tensor(3)
"""
    data = "def dataset(): return [((torch.randn(4, 16) * (1 + 99 * (n == 7)),), None) for n in range(12)]\n"
    files = {"edge.py": scales, "data.py": scales + data}
    files |= {"grows.py": loop % "100.0", "stays.py": loop % "1.5"}
    write_files(tmp_path, files)
    run = torchmatrix(
        tmp_path, "run", *OLD, "--model", ",".join(files), config=f"{QUICK}backends: [{HALF % 'onnxruntime'}]"
    )
    assert statuses(run) == {"edge": "pass", "data": "mismatch", "grows": "mismatch", "stays": "pass"}
    assert any("That is in float16." in finding["message"] for finding in run.cell("edge")["findings"])
    assert "first in the Loop node" in run.cell("grows")["message"]


@pytest.mark.acceptance
def test_a_file_that_cannot_be_made_to_round_is_unverified(tmp_path):
    to_ort = """build = known["Masked"]
def export_for(backend, model, example, folder):
    import onnxruntime
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(folder / "half.ort")
    onnxruntime.InferenceSession(known["halved"](folder, model, example), options)
    return folder / "half.ort"
"""
    write_files(tmp_path, {"net.py": KNOWN + to_ort})
    cell = torchmatrix(
        tmp_path, "run", *OLD, "--model", "net.py", config=f"{QUICK}backends: [{HALF % 'onnxruntime'}]"
    ).cell()
    assert (cell["status"], "could not be checked in float16" in cell["message"]) == ("unverified", True)


@pytest.mark.acceptance
@pytest.mark.skipif(not shutil.which("qemu-aarch64"), reason="needs an emulator: apt-get install qemu-user")
def test_on_another_target(tmp_path):
    arm = ("--target", "qemu-aarch64", "--runtime", "onnxruntime==1.20.1")
    run = run_models(tmp_path, OLD, "onnxruntime", "Overflows", "Masked", flags=arm)
    assert statuses(run) == {"Overflows": "mismatch", "Masked": "pass"}
    assert "overflows first in `block.2`" in run.cell("Overflows")["message"]
