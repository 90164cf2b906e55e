"""Mistakes in a model file's hooks, and the sound files that look like them."""

import numpy as np
import pytest

from support.runs import write_files
from torchmatrix.core.errors import UsageError

MODEL = "def build(): ...\ndef inputs(): ...\n"
EXPORT = "def export_for(backend, model, example, folder):\n"
SAVE = "torch.onnx.export(model, example, folder / 'm.onnx')"


@pytest.fixture
def source_of(select, tmp_path):
    def read(code, config="", start=MODEL, model="net.py", **files):
        write_files(tmp_path, {"net.py": start + code, **{f"{name}.py": text for name, text in files.items()}})
        return select(config, model=[model]).models[0].source

    return read


@pytest.mark.parametrize(
    ("code", "hook"),
    [
        ("def exportfor(backend, model, example, folder): ...", "export_for"),
        ("def exportFor(backend, model): ...", "export_for"),
        ("def exprot_for(backend, model, example, folder): ...", "export_for"),
        ("def export_onnx(backend, model, example, folder): ...", "export_for"),
        ("from shipping import exports_for", "export_for"),
        ("def datasets(): ...", "dataset"),
        ("def data_set():\n    yield from data_set()", "dataset"),
        ("def get_dataset(): ...", "dataset"),
        ("DATASET = [(1, 2)]", "dataset"),
        ("dataset = [(1, 2)]\ndef datasets(): return dataset", "dataset"),
        ("def datasets(): ...\ndef train(datasets): return datasets", "dataset"),
        ("def metrics(outputs, labels): ...", "metric"),
        ("def calibrate(): ...", "calibration"),
        ("def map_output(backend, outputs): ...", "map_outputs"),
        ("def convert_option(backend): ...", "convert_options"),
        ("def next_input(inputs, outputs): ...", "next_inputs"),
        ("try:\n    def set_up(backend): ...\nfinally: ...", "setup"),
    ],
)
def test_a_near_miss_of_a_name_is_refused(source_of, code, hook):
    with pytest.raises(UsageError, match=rf"net\.py, line \d: nothing uses .* Did you mean `def {hook}\("):
        source_of(code)


@pytest.mark.parametrize("around", ["class Net:", "if __name__ == '__main__':"])
def test_a_hook_that_an_import_does_not_define_is_refused(source_of, around):
    with pytest.raises(UsageError, match="Move it to the top level"):
        source_of(f"{around}\n    {EXPORT}        return folder")


@pytest.mark.parametrize(
    ("code", "meant"),
    [
        ("def datasets(): ...\ndef train(): return [one for one in datasets()]", []),
        ("def datasets(): ...\ndef dataset(): ...", ["dataset"]),
        ("def _datasets(): ...", []),
        ("def datasets(): ...\n__all__ = ['datasets']", []),
        ("import datasets\nfrom sklearn import metrics\nfrom torch.utils.data import Dataset", []),
        ("DATASET = 'imagenet'\nMETRICS = ['top1']", []),
        ("def calibrate(model): ...\ndef export(model, path): ...\ndef database(): ...", []),
        ("dataset = [1]\ndef train(): return dataset", []),
        ("def dataset(split): ...\nif __name__ == '__main__': dataset('train')", []),
        ("def dataset(split): ...", ["dataset"]),
        ("dataset = [1]\nmetric = 'top5'", ["dataset", "metric"]),
    ],
)
def test_only_what_has_no_other_use_is_meant_as_a_hook(source_of, code, meant):
    assert source_of(code).meant_as_hooks == meant


def test_a_hook_that_matrix_yaml_replaces_or_turns_off_is_not_missed(source_of, tmp_path):
    np.savez(tmp_path / "rows.npz", x=np.ones((2, 3)), y=np.ones(2))
    assert source_of("def datasets(): ...", "dataset_samples: 0").meant_as_hooks == []
    given = "models: [{file: net.py, dataset: rows.npz, metric: top1}]"
    assert source_of("dataset = []\ndef metrics(): ...", given).meant_as_hooks == []
    with pytest.raises(UsageError, match="exportfor"):
        source_of("def exportfor(): ...", given)


def test_a_file_that_was_not_written_for_us_keeps_its_common_names(source_of):
    code = "class Net: ...\nclass Dataset: ...\ndef metrics(a, b): ...\ndef setup(backend): backend == 'nccl'"
    config = "models: [{file: 'net.py:Net', input_shapes: '1,3'}]"
    assert source_of(code, config, start="", model="net.py:Net").meant_as_hooks == []


@pytest.mark.parametrize(
    "body",
    [
        "if backend == 'onnx': return folder",
        "if 'onnx' != backend.lower(): return None",
        "if backend in ('openvino', 'onnx'): return folder",
        "if backend not in {'onnx'}: return None",
        "if backend in ('onnx'): return folder",
        "if backend in FORMATS: return folder",
        "if backend == NAME: return folder",
        "return FORMATS.get(backend)",
        "match backend:\n        case 'coreml' | 'onnx': return folder",
        "return write(folder, kind=backend)",
        "return imported(backend)",
    ],
)
def test_a_test_for_a_back_end_that_does_not_exist_is_refused(source_of, body):
    around = (
        "from shipping import imported\nNAME = 'onnx'\nFORMATS = {NAME: 1}\ndef write(folder, kind): kind == 'onnx'\n"
    )
    with pytest.raises(UsageError, match=r"back end `onnx`, which does not exist\. Did you mean onnxruntime"):
        source_of(f"{around}{EXPORT}    {body}", shipping="def imported(name): return name == 'onnx'")


@pytest.mark.parametrize("hook", ["setup(b)", "convert_options(b)", "map_inputs(b, x)", "map_outputs(b, x)"])
def test_so_is_one_in_any_other_hook(source_of, hook):
    with pytest.raises(UsageError, match="back end `CoreML`"):
        source_of(f"def {hook}: return b == 'CoreML'")


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (f"if backend == 'onnxruntime':\n        {SAVE}\n        return folder", ["onnxruntime"]),
        (f"if backend != 'litert': return None\n    with a:\n        {SAVE}\n    return folder", ["litert"]),
        (f"{SAVE}\n    if backend == 'onnxruntime': return folder", ["onnxruntime"]),
        (f"try:\n        {SAVE}\n    finally:\n        return folder", []),
        ("if backend.startswith('onnx') or 'ml' in backend: return folder", ["ml", "onnx"]),
        ("if backend in ('listed', 'nearby'): return folder", ["listed", "nearby"]),
        ("backend = backend[:4]\n    if backend == 'onnx': return folder", []),
        ("table = {'tvm': 1, 'else': 2}\n    return table.get(backend, table['else'])", ["tvm"]),
        ("return exporter.save(folder / 'm.onnx')", []),
        ("torch.onnx.export(model, example, io.BytesIO())\n    torch.save(model, folder / 'w.pt')", []),
        ("model.fuse()", []),
    ],
)
def test_a_sound_export_is_not_refused(source_of, tmp_path, body, named):
    plugin = "BACKEND = {}\ndef export(): ...\ndef load(): ...\n"
    write_files(tmp_path, {"a/b/listed.py": plugin, "plugins/nearby.py": plugin})
    assert source_of(f"{EXPORT}    {body}", "profiles: {p: {backends: [a/b/listed.py]}}").exports_for == named


@pytest.mark.parametrize(
    "body",
    [
        SAVE,
        f"return {SAVE}",
        f"{SAVE}\n    return",
        "torch.jit.trace(model, example).save('build/net.pt')",
        f"if backend == 'coreml':\n        ml.save('a.mlmodel')\n    else:\n        {SAVE}\n        return folder",
    ],
)
def test_an_export_that_cannot_return_what_it_saves_is_refused(source_of, body):
    with pytest.raises(UsageError, match=r"line \d: export_for\(\) writes a file here and then returns nothing"):
        source_of(f"{EXPORT}    {body}")
