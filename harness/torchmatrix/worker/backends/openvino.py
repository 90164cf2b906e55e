"""OpenVINO on its CPU plugin."""

from __future__ import annotations

import contextlib
import re
import sys
from pathlib import Path
from typing import Any, Iterator

from ..arrays import complex_as_pairs
from ..findings import listed_after
from ..stages import Unavailable
from .interface import Arrays, Code, Runner, Task, release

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
    ],
    "targets": ["qemu", "ssh"],
    "runtime": ["openvino"],
    "options": {
        "route": ["torchscript", "export", "onnx"],
        "opset": "integer",
        "precision": ["float32", "float16", "bfloat16"],
        "dynamic": "dimensions",
    },
    "implies": {"opset": {"route": "onnx"}},
}
_HINTS = {"float32": "f32", "float16": "f16", "bfloat16": "bf16"}


def route(task: Task) -> str:
    import torch

    from .onnx_export import onnx_route
    from .torch_runtime import graph_route

    # Its PyTorch front end reads weights with numpy(force=True), which came in torch 1.13.
    chosen = task.options.get("route", "onnx" if release(torch) < (1, 13) else None)
    return onnx_route(task) if chosen == "onnx" else graph_route(task)


def takes_smaller_sizes(task: Task) -> bool:
    return task.route in ("torchscript", "onnx")


def export(model: Any, example: tuple[Any, ...], task: Task) -> Any:
    from .onnx_export import export_onnx
    from .torch_runtime import export_program, trace

    exporters: dict[str, Any] = {"torchscript": trace, "export": export_program}
    return exporters.get(task.route, export_onnx)(model, example, task)


def convert(exported: Any, task: Task) -> Path:
    import torch

    from .torch_runtime import to_tensors

    # Or every dimension would be dynamic.
    shapes = [
        openvino.PartialShape([-1 if axis in axes else size for axis, size in enumerate(array.shape)])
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
    task.precision, path = task.options.get("precision", "float32"), task.folder / "model.xml"
    task.note(f'openvino.save_model(converted, "model.xml", compress_to_fp16={task.precision == "float16"})')
    openvino.save_model(converted, str(path), compress_to_fp16=task.precision == "float16")
    return path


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
    """Only a trace keeps the inputs that its graph does not use."""
    if task.route == "torchscript":
        return list(range(len(task.inputs)))
    names = [{*port.names, port.get_node().get_friendly_name()} for port in model.inputs]
    return [next(index for index, name in enumerate(task.input_names) if name in known) for known in names]


@contextlib.contextmanager
def _cause_first() -> Iterator[None]:
    """Its errors all begin alike, with where in its own source they passed through, so they would share a signature."""
    try:
        yield
    except Exception as error:
        text = str(error)
        summary = re.findall(r"^-- (.+)", text.rpartition("Summary:")[2], re.MULTILINE)
        said = [line for line in text.splitlines() if line.strip() and not re.search(r"(at|from) \S*src/\S+:$", line)]
        if summary or len(said) < len(text.splitlines()):
            error.args = (f"{' '.join(summary) or ' '.join(said[:3])}\n\n{text}",)
        raise


def load(artifact: Path, task: Task) -> Runner:
    core = openvino.Core()
    if task.precision == "bfloat16" and "BF16" not in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        raise Unavailable("OpenVINO does not compute in bfloat16 on this CPU.")
    # Left to itself, it lowers the precision on some CPUs.
    settings = {"INFERENCE_PRECISION_HINT": _HINTS[task.precision], "INFERENCE_NUM_THREADS": str(task.threads)}
    task.note(f'compiled = openvino.Core().compile_model("model.xml", "CPU", {settings})')
    with _cause_first():
        compiled = core.compile_model(str(artifact), "CPU", settings)
    request = compiled.create_infer_request()
    used = _used_inputs(compiled, task)
    task.note(f"def run(*tensors):\n    return compiled([tensors[index].numpy() for index in {used}]).to_tuple()")

    def run(inputs: Arrays) -> Arrays:
        with _cause_first():
            request.infer([complex_as_pairs(inputs[index]) for index in used])
        return [tensor.data for tensor in request.output_tensors]

    return run
