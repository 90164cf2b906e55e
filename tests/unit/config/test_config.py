import pytest

from support.runs import ROOT
from torchmatrix.config.document import combinations
from torchmatrix.config.selection import Selection
from torchmatrix.core.errors import UsageError
from torchmatrix.targets.transports import read_matrix

MODEL = "def build(): ...\ndef inputs(): ...\n"


def torches(matrix):
    return [entry.version.text for entry in matrix.settings.torch]


CLEAN = "torch:\n  - 1.10\n  - 2.0\n"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"---\n# versions\n{CLEAN}\n\nexclude:\npins:\n",
        "torch: 1.10, 2.0",
        "torch: ['v1.10', '==2.0.*']",
        "torch: [1.10.x, {version: 2.0}]",
        "torch: [&old {version: 1.10}, {<<: *old, version: 2.0}]",
    ],
)
def test_the_file_as_people_save_and_type_it(select, saved):
    assert torches(select(saved)) == ["1.10", "2.0"]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("torch: 1.12\nbackend: [tvm]", "line 2: There is no key `backend` here. Did you mean backends?"),
        ("backends:\n  - tvm\n  - onxruntime", "line 3: There is no back end `onxruntime`. Did you mean onnxruntime?"),
        ("backends:\n  - {name: onnxruntime, opsett: 17}", "line 2: onnxruntime has no option `opsett`. Did you mean"),
        ("backends: [{name: onnxruntime, opset: new}]", "`opset` must be a whole number"),
        ("backends: [{name: coreml, precision: flaot16}]", "Did you mean float16?"),
        ("models:\n  - resnet18\n  - resnet_18", "line 3: There is no model `resnet_18` in the zoo. Did you mean"),
        ("torch:\n  - 1.12\n  - 1.12.o", "line 3: '1.12.o' is not a version"),
        ("torch:\n  - {verison: 1.12}", "line 2: There is no key `verison` here. Did you mean version?"),
        ("torch: 1.11\ntorch: 1.12", "line 2: `torch` is already set on line 1"),
        ("torch: [>=2.5]", "Put quotes around"),
        ("expected:\n  - {model: *rcnn}", "line 2: not valid YAML"),
        ("torch:\n\t- 1.12", "Use spaces, not tabs"),
        ("```yaml\ntorch: 1.12\n```", "Remove the ``` lines"),
        ("torch:\xa01.12\npython: 3.9", "no-break space"),
        ("timeout: !!int abc", "line 1: YAML tags are not supported"),
        ("models: [~nobody/net.py]", "There is no model file"),
        ("models: [{file: resnet18, depends_on: wieghts/}]", "`wieghts/` matches no file"),
        ("require: [{options: {opsett: 17}}]", "Did you mean opset?"),
        ("torch: []", "Nothing is listed"),
        ("torch:1.12", "a colon and a space"),
        ("pins: [numpy==1.26]", "like {onnxruntime: 1.16}"),
        ("pins: {torch: 1.12}", "List its versions under `torch:`"),
        ("python: 3.1", "Python 3.1 is not supported"),
        ("timeout: soon", "`timeout` cannot be 'soon'"),
        ("as_of: 01/02/2024", "a date like 2024-06-30"),
        (
            "require:\n  - backend: tvm\n    model: resnet81",
            "line 3: `resnet81` matches no model. Did you mean resnet18",
        ),
        ("expected: [{mesage: x}]", "Did you mean message?"),
        ("regressions: {size_percnt: 5}", "Did you mean size_percent?"),
        ("tolerances: [{model: resnet18}]", "Give `atol`, `rtol` or both"),
        ("profiles:\n  nightly:\n    as-of: today", "line 3: There is no key `as-of` here. Did you mean as_of?"),
        ("torch: &self [*self]", "alias that repeats or contains itself"),
        ("# caf\xe9".encode("latin-1"), "Save it as UTF-8"),
        pytest.param("#" * 1_000_001, "larger than 1,000,000 bytes", id="huge"),
    ],
)
def test_a_mistake_gets_its_line_cause_and_fix(select, config, message):
    with pytest.raises(UsageError) as raised:
        select(config)
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"backend": ["onnx"]}, "--backend: There is no back end `onnx`. Did you mean onnxruntime?"),
        ({"torch": [""]}, "--torch: '' is not a version"),
        ({"pin": ["numpy=1.26"]}, "Write NAME==VERSION"),
        ({"target": ["gpu"]}, "Choose from: cpu"),
        ({"model": ["nets/mine.py"]}, "There is no model file nets/mine.py"),
        ({"profile": "nightly"}, "has no profile `nightly`"),
    ],
)
def test_a_wrong_flag_is_named(select, flags, message):
    with pytest.raises(UsageError) as raised:
        select(**flags)
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def build(): ...", "has no inputs()"),
        ("x = 1\ndef build(:", "line 2: not valid Python"),
        (f"# /// script\n# dependencies = [timm]\n# ///\n{MODEL}", "header is not valid"),
    ],
)
def test_a_wrong_model_file_is_refused_before_anything_runs(select, tmp_path, source, message):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(UsageError) as raised:
        select(model=["mine.py"])
    assert message in str(raised.value)


def test_two_models_cannot_share_a_name(select, tmp_path):
    (tmp_path / "resnet18.py").write_text(MODEL)
    with pytest.raises(UsageError, match="would both be called resnet18"):
        select(model=["resnet18", "resnet18.py"])


def test_defaults_without_a_file(select):
    matrix = select()
    assert torches(matrix) == ["latest"]
    assert {entry.backend.name for entry in matrix.settings.backends} == {
        *("eager", "torchscript", "inductor", "onnxruntime", "coreml", "tvm", "tensorrt", "openvino", "executorch")
    }
    assert len(matrix.models) == 7


def test_flags_beat_the_profile_which_beats_the_file(select):
    config = "torch: 1.12\ntimeout: 5\nthreads: 2\nprofiles: {nightly: {torch: ['>=2.5'], timeout: 9}}"
    matrix = select(config, profile="nightly", timeout=7)
    assert (torches(matrix), matrix.settings.timeout, matrix.settings.threads) == ([">=2.5"], 7, 2)


def test_flags_keep_the_files_options_and_find_its_models(select, tmp_path):
    (tmp_path / "ci").mkdir()
    (tmp_path / "ci" / "mine.py").write_text(MODEL)
    (tmp_path / "ci" / "m.yaml").write_text("models: [mine.py]\nbackends: [tvm, {name: onnxruntime, opset: 17}]")
    matrix = read_matrix(Selection(config=tmp_path / "ci" / "m.yaml", model=["mine"], backend=["onnxruntime"]))
    assert [entry.options for entry in matrix.settings.backends] == [{"opset": 17}]
    assert [model.source.file for model in matrix.models] == [str(tmp_path / "ci" / "mine.py")]


def test_pins_take_commas_where_that_is_unambiguous(select):
    flagged = select(pin=["Onnx_Runtime==1.16,latest", "numpy>=1.24,<2,protobuf==3.20"]).flagged
    texts = {name: [spec.text for spec in specs] for name, specs in flagged.items()}
    assert texts == {"onnx-runtime": ["1.16", "latest"], "numpy": [">=1.24,<2"], "protobuf": ["3.20"]}


def test_nox_gets_each_combination(tmp_path):
    (tmp_path / "m.yaml").write_text("torch: [1.10, {version: latest}]\npython: [3.9, 3.10]")
    found = combinations(tmp_path / "m.yaml")
    assert len(found) == 4
    assert found["torch-1.10-python-3.10"] == ["--torch", "1.10", "--python", "3.10"]


def test_this_repositorys_matrix_gives_each_expected_failure_a_message_and_reason(select):
    matrix = read_matrix(Selection(config=ROOT / "matrix.yaml"))
    assert torches(matrix) == ["1.11", "1.12", "latest"]
    assert matrix.settings.expected
    assert all({"message", "reason"} <= entry.model_fields_set for entry in matrix.settings.expected)


def test_a_list_of_models_may_be_longer_than_a_file_name(select):
    assert len(select(model=[",".join(f"torchvision:net{number}" for number in range(30))]).models) == 30
