"""What a plugin may import, as `torchmatrix_worker.plugin`. These names keep working in later releases."""

from .backends.interface import Opened, Port, Task
from .backends.onnx_export import export_onnx
from .backends.torch_runtime import export_program, torch_runner, trace
from .protocol.stages import Unavailable, UnknownName

__all__ = [
    "Opened",
    "Port",
    "Task",
    "Unavailable",
    "UnknownName",
    "export_onnx",
    "export_program",
    "torch_runner",
    "trace",
]
