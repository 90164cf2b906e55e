"""TorchScript: traced, saved and loaded again."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch

from .interface import Runner, Task
from .torch_runtime import torch_runner, trace

BACKEND = {
    "title": "TorchScript",
    "runs_on_torch": True,
    "python": "<3.14",  # torch.jit.trace warns that it is not supported after that
    "options": {"api": ["public", "private"]},
}


def route(options: dict[str, Any]) -> str:
    return "torchscript-private" if options.get("api") == "private" else "torchscript"


def export(model: torch.nn.Module, example: tuple[torch.Tensor, ...], task: Task) -> Path:
    if task.options.get("api") == "private":
        return trace(torch.jit._trace.trace, model, example, task, **task.convert_options)
    if not hasattr(torch.jit, "trace"):
        # A failure, not something to work around: the user's own export script stops here too.
        raise AttributeError(
            "this torch no longer offers torch.jit.trace\n"
            "Move to torch.export or stay on an older torch. To test the private functions that remain, "
            "list the back end as {name: torchscript, api: private}."
        )
    return trace(torch.jit.trace, model, example, task, **task.convert_options)


def load(artifact: Path, task: Task) -> Runner:
    source = torch.jit._serialization if task.options.get("api") == "private" else torch.jit
    return torch_runner(source.load(str(artifact)), task)
