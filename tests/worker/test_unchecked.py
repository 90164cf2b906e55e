"""Hooks, data and artifacts that would have a run check something else, on real installs."""

import shutil

import numpy as np
import pytest
from PIL import Image

from support.runs import MODEL_FILES, NEW, OLD, QUICK, in_acceptance, torchmatrix, write_files

pytestmark = pytest.mark.installs

DROPPING = MODEL_FILES / "dropped_inputs.py"
LINEAR = "import torch\ndef build(): return torch.nn.Linear(8, 4)\ndef inputs(): return (torch.randn(2, 8),)\n"
COLOURS = """import torch
def build(): return torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
def inputs(): return (torch.rand(4, 3, 4, 4),)
"""
HELPER = """def write(model, example, path): torch.onnx.export(model, example, str(path))
def export_for(backend, model, example, folder):
"""
MAPPED = """import torch
class Net(torch.nn.Module):
    def forward(self, signal, state): return (signal + state).tanh()
def build(): return Net()
def inputs(): return torch.randn(2, 8), torch.zeros(2, 8)
def map_inputs(backend, inputs): return {"x": inputs[0]}
def export_for(backend, model, example, folder):
    torch.onnx.export(torch.nn.Tanh(), example[:1], str(folder / "ours.onnx"), input_names=["x"])
    return folder
"""
FILES = {
    "forgets": f"{LINEAR}{HELPER}    return write(model, example, folder / 'ours.onnx')",
    "forgets_elsewhere": f"{LINEAR}{HELPER}    return write(model, example, 'ours.onnx')",
    "declines": f"{LINEAR}{HELPER}    (folder / 'notes.txt').touch()",
    "a_list": f"{LINEAR}dataset = [(inputs(), None)]",
    "with_split": f"{LINEAR}def dataset(split): return []",
    "unfit": f"{LINEAR}def dataset(split='val'): return [{{'text': split}}]",
    "for_training": f"{LINEAR}def dataset(split): return []\ndef train(): return dataset('train')",
    "cut_short": f"{LINEAR}def dataset(): return [(inputs(), None)] * 70",
    "unscored": f"{LINEAR}def dataset(): return [(inputs(), n) for n in range(60)]\n"
    "def metric(outputs, labels): return float('nan') if labels < 5 else float(outputs.max() > 0)",
    "mapped": MAPPED,
}
# For each model: its status, and words from its message.
EXPECTED = {
    "forgets": ("error", "export_for() wrote ours.onnx and returned nothing for onnxruntime"),
    "forgets_elsewhere": ("error", "export_for() wrote ours.onnx and returned nothing"),
    "declines": ("pass", ""),
    "a_list": ("error", "`dataset` is a list, so it would not be used. Write it as `def dataset()`"),
    "with_split": ("error", "dataset() takes (split)"),
    "unfit": ("error", "dataset() must yield pairs"),
    "for_training": ("pass", ""),
    "cut_short": ("pass", "Left out of the data set: 6 items of dataset() past the limit."),
    "unscored": ("pass", "5 samples for which metric() gives NaN"),
    "too_few": ("error", "The data set has 2 classes, and the model gives 3 scores"),
    "too_few_listed": ("error", "The data set has 2 classes"),
    "embeddings": ("pass", ""),
    "listed": ("pass", ""),
    "numbered": ("pass", "1 file of a type that is not read (.heic); 2 dead links; 3 samples of an incomplete last"),
    "stacked": ("pass", "Left out of the samples: 4 samples after the first 8."),
    "many_files": ("pass", "Left out of the samples: 23 files after the first 8; 1 file of a type that is not read"),
    "mapped": ("mismatch", "lacks the input `state`"),
    "no_types": ("mismatch", "lacks the input `types`, on which the model depends"),
    "no_mask": ("mismatch", "lacks the input `mask`"),
    "no_ids": ("mismatch", "lacks the input `ids`"),
    "idle": ("pass", "does not take `types`"),
    "idle_unnamed": ("pass", "Inputs paired by position: `"),
    "other_output": ("pass", "does not take `mask`, `types`"),
    "reordered": ("pass", "Outputs paired by similar names: `start_logits` with `start`, `end_logits` with `end`."),
    "misnamed": ("mismatch", "`start_logits` with `start`"),
    "float_classes": ("mismatch", "dtype float32, where eager torch gives int64"),
}
WAYS = list(EXPECTED)[list(EXPECTED).index("no_types") :]


def entries(ways):
    return [f"{{file: '{DROPPING}:{way}', name: {way}}}" for way in ways]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, generator = tmp_path_factory.mktemp("unchecked"), np.random.default_rng(0)
    write_files(folder, {f"{name}.py": text for name, text in {**FILES, "colours": COLOURS, "linear": LINEAR}.items()})
    write_files(folder, {"photos/red/a.heic": "", "photos/red/notes.txt": "", "photos/blue/.keep": ""})
    for number in range(63):
        pixels = generator.integers(0, 100, (4, 4, 3), np.uint8)
        pixels[..., 0 if number % 2 else 2] += 150
        Image.fromarray(pixels).save(folder / "photos" / ("red" if number % 2 else "blue") / f"{number}.png")
    for name in ("a.png", "b.png"):
        (folder / "photos" / "blue" / name).symlink_to("gone")
    np.save(folder / "stack.npy", generator.normal(size=(12, 2, 8)))
    data = "file: colours.py, dataset: photos"
    models = [
        *(f"{name}.py" for name in FILES),
        f"{{{data}, name: too_few}}",
        f"{{{data}, name: too_few_listed, classes: [red, blue]}}",
        f"{{{data}, name: embeddings, metric: cosine}}",
        f"{{{data}, name: listed, classes: [red, green, blue]}}",
        f"{{{data}, name: numbered, classes: {{red: 0, blue: 2}}}}",
        "{file: linear.py, name: stacked, samples: stack.npy}",
        "{file: colours.py, name: many_files, samples: photos/red}",
        *entries(WAYS),
    ]
    config = f"{QUICK}dataset_samples: 64\nbackends: onnxruntime\nmodels: [{', '.join(models)}]"
    return torchmatrix(folder, "run", *OLD, "--keep-artifacts", config=config)


@pytest.mark.parametrize("model", EXPECTED)
def test_verdict(run, model):
    cell, (status, words) = run.cell(model), EXPECTED[model]
    assert (cell["status"], cell["bad_model_file"], run.exit_code) == (status, status == "error", 2)
    assert words in (cell["message"] or "")


def test_named_classes_are_the_ones_that_are_scored(run):
    assert [run.cell(name)["accuracy"]["value"] for name in ("listed", "numbered")] == [1, 1]


def test_a_finished_file_is_held_to_the_same_rules_on_another_runtime(run, tmp_path):
    for way in ("no_types", "idle_unnamed", "reordered"):
        shutil.copy(run.out / run.cell(way)["artifact"], tmp_path / f"{way}.onnx")
    recorded = np.load(run.out / run.cell("reordered")["recording"])
    names = {"types": "token_types", "mask": "attention_mask", "ids": "token_ids", "start_logits": "start"}
    arrays = {new: np.concatenate([recorded[old]] * 17) for old, new in (names | {"end_logits": "end"}).items()}
    np.savez(tmp_path / "recorded.npz", **arrays)
    models = [f"{{file: {way}.onnx, reference: '{DROPPING}:{way}'}}" for way in ("no_types", "idle_unnamed")]
    config = f"{QUICK}models: [{', '.join(models)}, {{file: reordered.onnx, reference: recorded.npz}}]"
    again = torchmatrix(tmp_path, "run", *OLD, "--runtime", "onnxruntime==1.20.1", config=config)
    dropped, idle, replayed = cells = again.results["cells"]
    assert [cell["status"] for cell in cells] == ["mismatch", "pass", "pass"]
    assert "lacks the input `types`" in dropped["message"] and "does not take `types`" in idle["message"]
    assert "`mask` with `attention_mask`" in replayed["message"]
    assert "4 samples of the recording after its first 64" in replayed["message"]


@pytest.mark.acceptance
def test_a_cell_that_falls_back_on_the_built_in_export_has_lost_coverage(tmp_path):
    flags = ("run", *OLD, "--backend", "onnxruntime", "--model", "net.py")
    write_files(
        tmp_path, {"net.py": f"{LINEAR}{HELPER}    write(model, example, folder / 'a.onnx')\n    return folder"}
    )
    assert torchmatrix(tmp_path, *flags, config=QUICK).exit_code == 0
    assert torchmatrix(tmp_path, "accept", "reports").exit_code == 0
    write_files(tmp_path, {"net.py": LINEAR})
    run = torchmatrix(tmp_path, *flags)
    assert (run.exit_code, "no longer with your own" in run.printed) == (1, True)


@pytest.mark.parametrize(
    ("stack", "backend", "statuses"),
    [
        (OLD, "torchscript", ["mismatch", "pass", "mismatch"]),
        in_acceptance(OLD, "coreml", ["mismatch", "converted", "converted"]),
        in_acceptance(NEW, "onnxruntime", ["mismatch", "pass", "mismatch"]),
        in_acceptance(NEW, "openvino", ["mismatch", "pass", "mismatch"]),
    ],
)
def test_an_input_that_is_taken_and_ignored_and_floats_for_integers(tmp_path, stack, backend, statuses):
    config = f"{QUICK}edge_inputs: off\nmodels: [{', '.join(entries(['no_types', 'idle', 'float_classes']))}]"
    extra = ("--with", "onnxscript") if backend == "openvino" else ()
    cells = torchmatrix(tmp_path, "run", *stack, "--backend", backend, *extra, config=config).results["cells"]
    assert [cell["status"] for cell in cells] == statuses
    assert "input `types`, on which the model depends" in cells[0]["message"]
