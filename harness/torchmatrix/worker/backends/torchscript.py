"""TorchScript: traced, saved and loaded again."""

from __future__ import annotations

from pathlib import Path

import torch

from ..models.saved import jit, jit_name
from .interface import Runner, Task
from .torch_runtime import torch_runner, trace

BACKEND = {
    "title": "TorchScript",
    "runs_on_torch": True,
    "python": "<3.14",  # torch.jit.trace warns that it is not supported after that
    "targets": ["cuda", "qemu", "ssh"],
    "runtime": ["torch", "torchvision"],
    "options": {"api": ["public", "private"], "dynamic": "dimensions"},
}


def route(task: Task) -> str:
    return "torchscript-private" if task.options.get("api") == "private" else "torchscript"


def takes_smaller_sizes(task: Task) -> bool:
    return True


def export(model: torch.nn.Module, example: tuple[torch.Tensor, ...], task: Task) -> Path:
    return trace(model, example, task, **task.convert_options)


def load(artifact: Path, task: Task) -> Runner:
    task.note(f'run = {jit_name(task.options, "load")}("traced.pt")')
    return torch_runner(jit(task.options, "load")(str(artifact)), task)
