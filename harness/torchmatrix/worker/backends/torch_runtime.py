"""Tracing, exporting and running with torch itself."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import torch

from .interface import Arrays, Runner, Task


def to_array(tensor: torch.Tensor) -> np.ndarray:
    tensor = tensor.detach().cpu().resolve_conj()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    elif tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    array: np.ndarray = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
    return array


def torch_runner(module: Any, task: Task) -> Runner:
    def run(inputs: Arrays) -> Arrays:
        with torch.no_grad():
            tensors = [torch.from_numpy(array).to(dtype) for array, dtype in zip(inputs, task.input_dtypes)]
            return [to_array(tensor) for tensor in module(*tensors)]

    return run


def trace(tracer: Any, model: torch.nn.Module, example: tuple[torch.Tensor, ...], task: Task, **options: Any) -> Path:
    path = task.folder / "traced.pt"
    # torch's own check repeats the example. Ours uses other inputs too, and says what differs.
    tracer(model, example, **{"check_trace": False, **options}).save(str(path))
    return path


def export_program(model: torch.nn.Module, example: tuple[torch.Tensor, ...], task: Task) -> Path:
    path = task.folder / "model.pt2"
    torch.export.save(torch.export.export(model, example), str(path))
    return path
