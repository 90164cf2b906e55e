"""Export to ONNX with the exporter that each torch release uses by default."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch

from .interface import Task, release

DYNAMO = release(torch) >= (2, 9)
# torch 1.12's default. Before it the default was 9, which has no resize or RoIAlign.
OLDEST_DEFAULT_OPSET = 13


def onnx_route() -> str:
    return "onnx-dynamo" if DYNAMO else "onnx"


def export_onnx(model: torch.nn.Module, example: tuple[torch.Tensor, ...], task: Task, **options: Any) -> Path:
    path = task.folder / "model.onnx"
    opset = task.options.get("opset", OLDEST_DEFAULT_OPSET if release(torch) < (1, 12) else None)
    arguments: dict[str, Any] = {"input_names": task.input_names, "opset_version": opset}
    if DYNAMO:
        arguments["dynamo"] = True
        if release(torch) < (2, 10):
            arguments["fallback"] = False  # 2.9 would retry with the older exporter, unasked
    torch.onnx.export(model, example, str(path), **{**arguments, **options})
    return path
