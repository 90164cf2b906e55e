"""Apache TVM through Relax, compiled for the CPU with the default pipeline and no tuning."""

from __future__ import annotations

import json
import os
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import tvm
from tvm import relax

from .interface import Arrays, Runner, Task, release

BACKEND = {
    "title": "TVM",
    "package": "apache-tvm>=0.25",
    "requirements": [{"package": "onnx", "torch": "<2.8"}],
    # Or importing TVM compiles a torch extension, which we never use, into the user's home.
    "environment": {"TVM_FFI_DISABLE_TORCH_C_DLPACK": "1"},
}
FIRST_TORCH_FOR_EXPORT = (2, 8)  # before it, torch.export is strict by default and refuses ordinary Python
LINKERS = ("g++", "gcc", "clang++", "clang", "c++", "cc")  # those that TVM looks for

# Without a linker there can be no library, so the compiled module runs from memory.
_unlinked: dict[Path, Any] = {}


def route(options: dict[str, Any]) -> str:
    import torch

    return "export" if release(torch) >= FIRST_TORCH_FOR_EXPORT else "onnx"


def imports() -> list[str]:
    return ["tvm.relax.frontend.onnx"] if route({}) == "onnx" else ["tvm.relax.frontend.torch", "torch._dynamo"]


def export(model: Any, example: tuple[Any, ...], task: Task) -> Path:
    from .onnx_export import export_onnx
    from .torch_runtime import export_program

    return (export_onnx if route(task.options) == "onnx" else export_program)(model, example, task)


def convert(exported: Path, task: Task) -> Path:
    module, used_inputs = (_from_onnx if exported.suffix == ".onnx" else _from_export)(exported, task)
    executable = tvm.compile(module, target="llvm")
    path = task.folder / "model.so"
    path.with_suffix(".json").write_text(json.dumps(used_inputs))
    if any(map(shutil.which, LINKERS)):
        executable.export_library(str(path))
    else:
        print("[torchmatrix] no C compiler to link a library with; TVM runs the module from memory")
        _unlinked[path] = executable
    return path


def _from_onnx(exported: Path, task: Task) -> tuple[Any, list[int]]:
    import onnx
    from tvm.relax.frontend.onnx import from_onnx

    model = onnx.load(str(exported))
    # The exporter drops inputs that the graph does not use.
    used = [task.input_names.index(node.name) for node in model.graph.input if node.name in task.input_names]
    return relax.transform.DecomposeOpsForInference()(from_onnx(model, **task.convert_options)), used


def _from_export(exported: Path, task: Task) -> tuple[Any, list[int]]:
    import torch
    from tvm.relax.frontend.torch import from_exported_program

    module = from_exported_program(torch.export.load(str(exported)), **task.convert_options)
    return module, list(range(len(task.inputs)))


def load(artifact: Path, task: Task) -> Runner:
    os.environ["TVM_NUM_THREADS"] = str(task.threads)
    device = tvm.cpu()
    library = _unlinked[artifact] if artifact in _unlinked else tvm.runtime.load_module(str(artifact))
    main = relax.VirtualMachine(library, device)["main"]
    used_inputs = json.loads(artifact.with_suffix(".json").read_text())

    def run(inputs: Arrays) -> Arrays:
        return _flatten(main(*[tvm.runtime.tensor(inputs[index], device) for index in used_inputs]))

    return run


def _flatten(result: Any) -> Arrays:
    if hasattr(result, "numpy"):
        return [result.numpy()]
    if isinstance(result, (bool, int, float)):
        return [np.asarray(result)]
    return [array for item in result for array in _flatten(item)]
