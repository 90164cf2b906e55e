"""Export to ONNX with the exporter that each torch release uses by default."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch

from .interface import Task, release

# torch 1.12's default. Before it the default was 9, which has no resize or RoIAlign.
OLDEST_DEFAULT_OPSET = 13


def onnx_route(options: dict[str, Any]) -> str:
    return "onnx-dynamo" if options.get("dynamo", release(torch) >= (2, 9)) else "onnx"


def export_onnx(model: torch.nn.Module, example: tuple[torch.Tensor, ...], task: Task, **options: Any) -> Path:
    path = task.folder / "model.onnx"
    opset = task.options.get("opset", OLDEST_DEFAULT_OPSET if release(torch) < (1, 12) else None)
    named = list(options.pop("input_names", None) or ())
    task.input_names[: len(named)] = named
    arguments: dict[str, Any] = {"input_names": task.input_names, "opset_version": opset}
    if release(torch) == (2, 9):
        arguments["fallback"] = False  # it would retry with the older exporter, unasked
    if isinstance(model.model, torch.jit.ScriptModule) and onnx_route(options) == "onnx":
        # The exporter takes a scripted model, but not inside our wrapper.
        model = torch.jit._trace.trace(model, example, check_trace=False)
    torch.onnx.export(model, example, str(path), **{**arguments, **options})
    return path
