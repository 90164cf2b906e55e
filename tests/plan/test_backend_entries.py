import pytest

from support.index_server import IndexServer
from support.runs import write_files
from torchmatrix.core.errors import Unavailable, UsageError

PLUGIN = "BACKEND = {'options': {'level': 'integer'}}\ndef export(): ...\ndef load(): ...\n"


def options(matrix):
    return [entry.options for entry in matrix.settings.backends]


def test_options_as_people_type_them(select):
    config = "backends: [{name: TensorRT, precision: FP16, truncate_long_and_double: True, dynamic: 'batch, 2'}]"
    assert options(select(config)) == [
        {"dynamic": ["batch", "2"], "precision": "float16", "truncate_long_and_double": True}
    ]


def test_an_option_brings_the_route_that_it_needs_or_is_refused(select):
    assert options(select("backends: [{name: tvm, opset: 17}]")) == [{"opset": 17, "route": "onnx"}]
    with pytest.raises(UsageError, match="`opset` is for `route: onnx`"):
        select("backends: [{name: tvm, opset: 17, route: export}]")


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("backends: [{name: onnxruntime, opset: [13, 17]}]", "List the back end once for each"),
        ("backends: [{name: onnxruntime, dynamic: true}]", "takes batch, sequence"),
        ("backends: [{name: inductor, fullgraph: maybe}]", "true or false"),
        ("require: [{backend: coreml, options: {precision: half}}]", "cannot be 'half'"),
        ("require: [{backend: opnvino}]", "Did you mean openvino"),
    ],
)
def test_mistakes(select, config, words):
    with pytest.raises(UsageError, match=f"line 1: .*{words}"):
        select(config)


def test_a_selector_matches_an_option_in_any_spelling(plan):
    config = "backends: [coreml, {name: coreml, precision: float16}]\nexclude: [{options: {precision: fp16}}]"
    assert [cell.options for cell in plan(config, backend=[], torch=["1.12"]).cells] == [{}]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (PLUGIN.replace("def load", "def laod"), "it has no `load`"),
        (PLUGIN.replace("'options'", "'optons'"), "Did you mean options"),
        (PLUGIN.replace("'integer'", "int"), "plain values"),
        (PLUGIN.replace("{'options'", "{'package': 'a b c', 'options'"), "BACKEND\\['package'\\]"),
    ],
)
def test_a_plugin_is_checked_when_it_is_named(select, tmp_path, source, words):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(UsageError, match=words):
        select(backend=["mine.py"])


def test_a_plugin_by_entry_point_is_found_without_importing_its_package(select, tmp_path, monkeypatch):
    files = {
        "site/acme-1.dist-info/METADATA": "Name: acme\nVersion: 1\n",
        "site/acme-1.dist-info/entry_points.txt": "[torchmatrix.backends]\nnpu = acme.matrix_plugin\n",
        "site/acme/__init__.py": "raise SystemExit",
        "site/acme/matrix_plugin.py": PLUGIN,
    }
    write_files(tmp_path, files)
    monkeypatch.syspath_prepend(tmp_path / "site")
    (entry,) = select("backends: [{name: npu, level: 2}]\nrequire: [{backend: npu}]").settings.backends
    assert (entry.backend.file, entry.options) == (tmp_path / "site/acme/matrix_plugin.py", {"level": 2})


def test_each_torch_gets_its_own_torch_tensorrt_or_none(plan, index):
    index.publish("torch-tensorrt", "1.3.0", "2025-03-21", (9, 10))
    old, paired = plan(torch=["1.12,1.13"], backend=["tensorrt"]).cells
    assert paired.versions["torch-tensorrt"] == "1.3.0"
    assert isinstance(old.problem, Unavailable)
    assert "no torch-tensorrt==1.2.*" in str(old.problem)


def test_tensorrts_libraries_come_as_wheels_or_not_at_all(plan, index, side_index):
    index.publish("torch-tensorrt", "2.5.0", "2024-10-18", (11, 12), ["tensorrt-cu12-libs==10.3.0"])
    index.publish_file("tensorrt-cu12-libs", "tensorrt_cu12_libs-10.3.0.tar.gz", b"a stub", "2024-08-01")
    (cell,) = plan(torch=["2.5.0"], backend=["tensorrt"]).cells
    assert "no wheel of tensorrt-cu12-libs" in str(cell.problem)
    side_index.publish("tensorrt-cu12-libs", "10.3.0", "", (11, 12))
    (cell,) = plan(torch=["2.5.0"], backend=["tensorrt"], index=[side_index.url]).cells
    assert cell.versions["tensorrt-cu12-libs"] == "10.3.0"


def test_a_back_end_that_is_younger_than_a_torch_is_unavailable_there(plan):
    (cell,) = plan(torch=["1.12"], backend=["inductor"]).cells
    assert str(cell.problem) == "Inductor needs torch>=2.0."


@pytest.fixture
def side_index():
    """Like PyTorch's own: no upload times, and old copies of a few dependencies."""
    server = IndexServer()
    server.dated = False
    for torch, vision in [("2.5.0+cpu", "0.20.0+cpu"), ("2.8.0.dev20250301+cpu", "0.23.0.dev20250301+cpu")]:
        server.publish("torch", torch, "", (11, 12))
        server.publish("torchvision", vision, "", (11, 12), [f"torch=={torch.partition('+')[0]}", "numpy"])
    server.publish("torch", "2.6.0+cpu", "", (11, 12))
    server.publish("numpy", "1.22.0", "", range(8, 13))
    yield server
    server.close()


def test_an_index_in_the_matrix_supplies_cpu_wheels_and_nightlies(plan, side_index):
    cpu, lonely, nightly = plan(f"indexes: {side_index.url}", torch=["2.5,2.6,nightly"]).cells
    assert [cpu.versions[name] for name in ("torch", "torchvision", "numpy")] == ["2.5.0+cpu", "0.20.0+cpu", "2.0.0"]
    assert str(cpu.lock.day) == "2025-01-29"
    assert "No index has torchvision 0.21.0+cpu" in str(lonely.problem)
    assert (nightly.requested["torch"], nightly.versions["torchvision"]) == ("nightly", "0.23.0.dev20250301+cpu")
