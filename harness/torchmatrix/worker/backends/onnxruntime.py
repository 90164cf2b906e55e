"""ONNX Runtime on its CPU provider."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from .interface import Arrays, Runner, Task

BACKEND = {
    "title": "ONNX Runtime",
    "package": "onnxruntime",
    "requirements": [{"package": "onnx"}, {"package": "onnxscript", "torch": ">=2.9"}],
    "options": {"opset": "integer"},
}


def route(options: dict[str, Any]) -> str:
    from .onnx_export import onnx_route

    return onnx_route(options)


def imports() -> list[str]:
    return ["onnx", *(["onnxscript", "torch._dynamo"] if route({}) == "onnx-dynamo" else [])]


def export(model: Any, example: tuple[Any, ...], task: Task) -> Path:
    from .onnx_export import export_onnx

    return export_onnx(model, example, task, **task.convert_options)


def load(artifact: Path, task: Task) -> Runner:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = task.threads
    options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(str(artifact), options, providers=["CPUExecutionProvider"])
    # The exporter drops inputs that the graph does not use.
    positions = {node.name: task.input_names.index(node.name) for node in session.get_inputs()}

    def run(inputs: Arrays) -> Arrays:
        outputs = session.run(None, {name: inputs[position] for name, position in positions.items()})
        return [np.asarray(output) for output in outputs]

    return run
