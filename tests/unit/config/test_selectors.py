"""Selectors that match an option's default, and those that match nothing."""

import pytest

from support.runs import write_files

pytestmark = pytest.mark.usefixtures("without_pages")

MATRIX = """
torch: 2.1
models: [net.py, other.py, shipped.onnx]
backends: [torchscript, {name: coreml, precision: float16}]
profiles: {nightly: {models: [net.py], backends: [{name: openvino, precision: int8}]}}
"""
LIMITS = {"budgets": "size_mb: 100", "tolerances": "atol: 1"}


@pytest.fixture(autouse=True)
def artifact(world, tmp_path):
    write_files(tmp_path / "project", {"shipped.onnx": b"\x08\x07\x12\x07pytorch\x1a\x061.12.1:\x00"})


@pytest.mark.parametrize("key", LIMITS)
@pytest.mark.parametrize("flags", [(), ("--model", "net.py", "--backend", "torchscript")])
@pytest.mark.parametrize(
    ("selector", "is_sound"),
    [
        ("backend: tvm", False),
        ("model: resnet18", False),
        ("model: other, backend: openvino", False),
        ("backend: coreml, options: {precision: float32}", False),
        ("options: {precision: int4}", False),
        ("target: cuda", False),
        ("model: net, torch: 1.12", False),
        ("model: other, backend: coreml", True),
        ("model: shipped, backend: onnxruntime", True),
        ("options: {precision: int8}", True),
        ("options: {api: public, precision: fp32}", True),
    ],
)
def test_an_entry_must_match_a_cell_of_some_run(command, key, flags, selector, is_sound):
    run = command("plan", *flags, config=f"{MATRIX}{key}: [{{{selector}, {LIMITS[key]}}}]")
    refusal = f"Entry 1 under `{key}:` matches no cell"
    assert (run.exit_code, refusal in run.printed) == ((0, False) if is_sound else (2, True))


@pytest.mark.parametrize(
    ("options", "selected"),
    [
        ("precision: float32", [{}, {"exporter": "dynamo"}, {"optimization": "none"}]),
        ("optimization: all, precision: float32", [{}, {"exporter": "dynamo"}]),
        ("quantization: static", [{"precision": "int8"}]),
        ("exporter: dynamo", [{"exporter": "dynamo"}]),
        ("exporter: torchscript, optimization: all", [{}, {"precision": "int8"}]),
    ],
)
def test_a_selector_matches_an_options_default(command, options, selected):
    entries = ("", "exporter: dynamo", "optimization: none", "precision: int8")
    backends = ", ".join(f"{{name: onnxruntime, {entry}}}" for entry in entries)
    config = f"torch: 2.1\nmodels: net.py\nbackends: [{backends}]\nbudgets: {{options: {{{options}}}, size_mb: 100}}"
    assert [cell["options"] for cell in command("run", config=config).results["cells"] if cell["budget"]] == selected


def test_a_profile_that_excludes_by_a_default_has_lost_nothing(command):
    config = """{torch: 2.1, models: net.py, backends: [onnxruntime, {name: onnxruntime, precision: int8}],
    profiles: {small: {exclude: {options: {precision: float32}}}}}"""
    assert command("run", config=config).exit_code == command("accept", "reports").exit_code == 0
    run = command("run", "--profile", "small")
    assert (run.exit_code, [cell["options"] for cell in run.results["cells"]]) == (0, [{"precision": "int8"}])
