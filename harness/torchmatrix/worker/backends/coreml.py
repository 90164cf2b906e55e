"""Core ML as an ML Program. It converts anywhere, and predicts on macOS."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import coremltools
import numpy as np

from .interface import Arrays, Runner, Task

BACKEND = {
    "title": "Core ML",
    "package": "coremltools>=5",
    "python": "<3.14",  # as for TorchScript
    "options": {"precision": ["float32", "float16"]},
}


def route(options: dict[str, Any]) -> str:
    import torch

    # coremltools recommends tracing, so that is the route for as long as torch offers it.
    return "torchscript" if hasattr(torch.jit, "trace") else "export"


def imports() -> list[str]:
    return ["torch._dynamo"] if route({}) == "export" else []


def export(model: Any, example: tuple[Any, ...], task: Task) -> Path:
    import torch

    from .torch_runtime import export_program, trace

    if route(task.options) == "export":
        return export_program(model, example, task)
    return trace(torch.jit.trace, model, example, task)


def convert(exported: Path, task: Task) -> Path:
    import torch

    if exported.suffix == ".pt2":
        # coremltools refuses the training dialect that torch.export gives.
        source = torch.export.load(str(exported)).run_decompositions({})
    else:
        source = torch.jit.load(str(exported))
    arguments = {
        "inputs": [
            coremltools.TensorType(name=name, shape=array.shape or (1,), dtype=_carrier(array.dtype))
            for name, array in zip(task.input_names, task.inputs)
        ],
        "convert_to": "mlprogram",
        "compute_precision": coremltools.precision[task.options.get("precision", "float32").upper()],
        "skip_model_load": True,
        **task.convert_options,
    }
    if arguments["convert_to"] != "mlprogram" and "compute_precision" not in task.convert_options:
        arguments["compute_precision"] = None  # only an ML Program declares one
    if arguments["compute_precision"] not in (None, coremltools.precision.FLOAT32):
        task.precision = "float16"
    converted = coremltools.convert(source, **arguments)
    path = task.folder / ("model.mlpackage" if arguments["convert_to"] == "mlprogram" else "model.mlmodel")
    converted.save(str(path))
    return path


def cannot_run() -> str | None:
    return None if sys.platform == "darwin" else "Converted, not run: Core ML predicts only on macOS."


def load(artifact: Path, task: Task) -> Runner:
    # The GPU and the Neural Engine may compute in float16 whatever the program declares.
    model = coremltools.models.MLModel(str(artifact), compute_units=coremltools.ComputeUnit.CPU_ONLY)
    described = model.get_spec().description
    input_names, output_names = ([item.name for item in side] for side in (described.input, described.output))

    def run(inputs: Arrays) -> Arrays:
        feed = {n: np.atleast_1d(a).astype(_carrier(a.dtype)) for n, a in zip(input_names, inputs)}
        prediction = model.predict(feed)
        outputs = [np.asarray(prediction[name]) for name in output_names]
        if len(outputs) != len(task.outputs):
            return outputs
        return [_restored(output, like) for output, like in zip(outputs, task.outputs)]

    return run


def _carrier(dtype: Any) -> Any:
    """Core ML passes every array as float32 or int32."""
    return np.int32 if dtype.kind in "iu" else np.float32


def _restored(output: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Undo what Core ML's interface does to any output: it has no scalars, int64 or bool."""
    if like.ndim == 0 and output.size == 1:
        output = output.reshape(())
    restored = output.astype(like.dtype)
    return restored if like.dtype.kind == "f" or np.array_equal(restored, output) else output
