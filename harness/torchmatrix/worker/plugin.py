"""What a plugin may import, as `torchmatrix_worker.plugin`. These names keep working in later releases."""

import importlib
from typing import Any

from .backends.interface import Opened, Port, Task
from .protocol.stages import Unavailable, UnknownName
from .run.process import process_runner

_WITH_TORCH = {
    "export_onnx": "onnx_export",
    "export_program": "torch_runtime",
    "torch_runner": "torch_runtime",
    "trace": "torch_runtime",
}
__all__ = ["Opened", "Port", "Task", "Unavailable", "UnknownName", "process_runner", *_WITH_TORCH]


def __getattr__(name: str) -> Any:
    """Imports torch only for the names that need it, since a runtime may come without."""
    if name not in _WITH_TORCH:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".backends.{_WITH_TORCH[name]}", __package__), name)
