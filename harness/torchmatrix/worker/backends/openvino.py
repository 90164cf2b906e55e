"""OpenVINO on its CPU plugin."""

from __future__ import annotations

import contextlib
import re
import sys
from pathlib import Path
from typing import Any, Iterator

from ..findings.collecting import listed_after
from ..protocol.arrays import complex_as_pairs
from ..protocol.dimensions import stated_ranges
from ..protocol.stages import Unavailable
from .interface import Arrays, Code, Opened, Port, Runner, Task

# OpenVINO reports its use to Intel from the moment it is imported, unless this import fails.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import openvino  # noqa: E402

BACKEND = {
    "title": "OpenVINO",
    "package": "openvino>=2023.1",  # the first with convert_model
    "python": "<3.14",  # as for TorchScript
    "requirements": [
        {"package": "onnx", "torch": "<1.13"},
        {"package": "onnx", "options": {"route": "onnx"}},
        {"package": "onnxscript", "options": {"route": "onnx"}, "torch": ">=2.9"},
        {"package": "nncf>=2.6", "options": {"precision": "int8"}},
    ],
    "targets": ["qemu", "ssh"],
    "runtime": ["openvino"],
    "loads": [".xml", ".onnx"],
    "options": {
        "route": ["torchscript", "export", "onnx"],
        "opset": "integer",
        "precision": ["float32", "float16", "bfloat16", "int8", "int4"],
        "model_type": ["transformer"],
        "dynamic": "dimensions",
    },
    "implies": {"opset": {"route": "onnx"}, "model_type": {"precision": "int8"}},
    "declared_precisions": ["int4"],
    "defaults": {
        "route": [
            {"value": "onnx", "torch": "<1.13"},
            {"value": "export", "kind": "exported"},
            {"value": "torchscript", "torch": "<2.16"},
            {"value": "export", "torch": ">=2.16"},
        ],
    },
}
_HINTS = {"float16": "f16", "bfloat16": "bf16"}


def route(task: Task) -> str:
    from .onnx_export import onnx_route
    from .torch_runtime import graph_route

    chosen = task.options.get("route", None if _reads_torch_weights() else "onnx")
    return onnx_route(task) if chosen == "onnx" else graph_route(task)


def _reads_torch_weights() -> bool:
    """Whether its PyTorch front end works here. It calls numpy(force=True), which came in torch 1.13."""
    import torch

    try:
        torch.empty(0).numpy(force=True)
    except TypeError:
        return False
    return True


def export(model: Any, example: tuple[Any, ...], task: Task) -> Any:
    from .onnx_export import export_onnx
    from .torch_runtime import export_program, trace

    exporters: dict[str, Any] = {"torchscript": trace, "export": export_program}
    return exporters.get(task.route, export_onnx)(model, example, task)


def convert(exported: Any, task: Task) -> Path:
    import torch

    from .torch_runtime import to_tensors

    # Or every dimension would be dynamic.
    stated = {name: openvino.Dimension(*ends) for name, ends in stated_ranges(task.options).items()}
    shapes = [
        openvino.PartialShape(
            [stated.get(axes[axis], -1) if axis in axes else size for axis, size in enumerate(array.shape)]
        )
        for array, axes in zip(task.inputs, task.dynamic)
    ]
    arguments: dict[str, Any] = {}
    if task.route == "torchscript":
        exported = torch.jit.load(str(exported))
        arguments = {"example_input": to_tensors([array.copy() for array in task.inputs], task), "input": shapes}
    elif task.route == "export":
        task.input_names = list(exported.graph_signature.user_inputs)
    _note_conversion(shapes, task)
    with task.findings.unsupported_on_failure(listed_after("No conversion rule found for operations:")), _cause_first():
        converted = openvino.convert_model(exported, **{**arguments, **task.hook_options(input="dynamic")})
        if task.route == "export":
            used = {place: shapes[index] for place, index in enumerate(_used_inputs(converted, task))}
            task.note(f"converted.reshape({ {place: _spelled(shape) for place, shape in used.items()} })")
            converted.reshape(used)
    if task.is_lossy:
        converted = _quantized(converted, task)
    task.precision, path = task.options.get("precision", "float32"), task.folder / "model.xml"
    task.note(f'openvino.save_model(converted, "model.xml", compress_to_fp16={task.precision == "float16"})')
    openvino.save_model(converted, str(path), compress_to_fp16=task.precision == "float16")
    return path


def _quantized(model: Any, task: Task) -> Any:
    import nncf

    samples, used = task.calibration(), _used_inputs(model, task)
    data = nncf.Dataset([[sample[index] for index in used] for sample in samples])
    model_type = nncf.ModelType.TRANSFORMER if "model_type" in task.options else None
    return nncf.quantize(model, data, subset_size=len(samples), model_type=model_type)


def _spelled(shape: Any) -> Code:
    return Code(f"openvino.PartialShape({str(shape)!r})")


def _note_conversion(shapes: list[Any], task: Task) -> None:
    source = {"torchscript": 'torch.jit.load("traced.pt")', "export": "program"}.get(task.route, '"model.onnx"')
    traced = {"example_input": Code("example"), "input": list(map(_spelled, shapes))}
    spelled = task.spell({**(traced if task.route == "torchscript" else {}), **task.hook_options(input="dynamic")})
    task.note(
        'import sys\nsys.modules["openvino_telemetry"] = None  # or it reports its use\nimport openvino\n'
        f"converted = openvino.convert_model({source}{spelled})"
    )


def _used_inputs(model: Any, task: Task) -> list[int]:
    """The places of the inputs that the converted model takes. Only a trace keeps those that it does not use."""
    if task.route == "torchscript":
        return list(range(len(task.inputs)))
    names = [{*port.names, port.get_node().get_friendly_name()} for port in model.inputs]
    return [next(index for index, name in enumerate(task.input_names) if name in known) for known in names]


@contextlib.contextmanager
def _cause_first() -> Iterator[None]:
    """Puts an error's cause first. All begin with places in OpenVINO's source, and would share a signature."""
    try:
        yield
    except Exception as error:
        text = str(error)
        summary = re.findall(r"^-- (.+)", text.rpartition("Summary:")[2], re.MULTILINE)
        said = [line for line in text.splitlines() if line.strip() and not re.search(r"(at|from) \S*src/\S+:$", line)]
        if summary or len(said) < len(text.splitlines()):
            error.args = (f"{' '.join(summary) or ' '.join(said[:3])}\n\n{text}",)
        raise


def _compiled(artifact: Path, task: Task, precision: str) -> Any:
    core = openvino.Core()
    if precision == "bfloat16" and "BF16" not in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        raise Unavailable("OpenVINO does not compute in bfloat16 on this CPU.")
    # Left to itself, it lowers the precision on some CPUs.
    settings = {"INFERENCE_PRECISION_HINT": _HINTS.get(precision, "f32"), "INFERENCE_NUM_THREADS": str(task.threads)}
    if task.uses_defaults:
        settings = {"INFERENCE_PRECISION_HINT": _HINTS[precision]} if precision in _HINTS else {}
    task.note(f'compiled = openvino.Core().compile_model("model.xml", "CPU", {settings})')
    if "ENABLE_CPU_PINNING" in core.get_property("CPU", "SUPPORTED_PROPERTIES"):
        settings["ENABLE_CPU_PINNING"] = "NO"  # or every cell would take the first core, whichever it was given
    with _cause_first():
        return core.compile_model(str(artifact), "CPU", settings)


def open_artifact(artifact: Path, task: Task) -> Opened:
    compiled = _compiled(artifact, task, task.options.get("precision", "float32"))
    # save_model rounds the weights to float16 unless it is told not to.
    if artifact.suffix == ".xml" and task.precision == "float32" and b'element_type="f16"' in artifact.read_bytes():
        task.precision = "float16"
    run = _runner(compiled)
    inputs = [_port(port, f"input_{index}", task) for index, port in enumerate(compiled.inputs)]
    outputs = [_name(port, f"output_{index}", task.output_aliases) for index, port in enumerate(compiled.outputs)]
    return Opened(inputs, lambda arrays: dict(zip(outputs, run(arrays))))


def _runner(compiled: Any) -> Runner:
    request = compiled.create_infer_request()

    def run(arrays: Arrays) -> Arrays:
        with _cause_first():
            request.infer(list(arrays))
        return [tensor.data for tensor in request.output_tensors]

    return run


def _port(port: Any, default: str, task: Task) -> Port:
    shape = port.get_partial_shape()
    sizes = [size.get_length() if size.is_static else None for size in shape] if shape.rank.is_static else None
    dtype = port.get_element_type().to_dtype().name if port.get_element_type().is_static() else None
    least = [size.get_min_length() if size.is_dynamic else 0 for size in shape] if shape.rank.is_static else None
    return Port(_name(port, default, task.input_aliases), sizes, dtype, least=least)


def _name(port: Any, default: str, wanted: list[list[str]]) -> str:
    """The best of a port's names, some of which are mere numbers from a trace."""
    names = sorted(name for name in port.names if not name.isdigit())
    return str(next((name for name in names if any(name in known for known in wanted)), min(names, default=default)))


def load(artifact: Path, task: Task) -> Runner:
    compiled = _compiled(artifact, task, task.precision)
    run = _runner(compiled)
    used = _used_inputs(compiled, task)
    task.note(f"def run(*tensors):\n    return compiled([tensors[index].numpy() for index in {used}]).to_tuple()")
    return lambda inputs: run([complex_as_pairs(inputs[index]) for index in used])
