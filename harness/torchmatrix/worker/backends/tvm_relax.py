"""TVM's Relax routes, with the default pipeline."""

from __future__ import annotations

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import tvm
from tvm import relax

from ..findings import listed_after
from .interface import Arrays, Runner, Task

LINKERS = ("g++", "gcc", "clang++", "clang", "c++", "cc")  # those that TVM looks for


def export(model: Any, example: tuple[Any, ...], task: Task) -> Any:
    from .onnx_export import export_onnx
    from .torch_runtime import export_program

    if task.route == "export":
        return export_program(model, example, task)
    task.options = {**task.options, "exporter": "torchscript"}  # the newer one would be torch.export again
    return export_onnx(model, example, task)


def convert(exported: Any, task: Task) -> Path:
    module, used_inputs = (_from_onnx if task.route == "onnx" else _from_export)(exported, task)
    task.note('import tvm\nexecutable = tvm.compile(converted, target="llvm")')
    executable = tvm.compile(module, target="llvm")
    path = task.folder / "model.so"
    path.with_suffix(".json").write_text(json.dumps(used_inputs))
    if any(map(shutil.which, LINKERS)):
        executable.export_library(str(path))
    else:
        print("[torchmatrix] no C compiler to link a library with; TVM runs the module from memory")
        task.kept["unlinked"] = executable
    return path


def _from_onnx(exported: Path, task: Task) -> tuple[Any, list[int]]:
    import onnx
    from tvm.relax.frontend.onnx import from_onnx

    task.note(
        "import onnx\nfrom tvm import relax\nfrom tvm.relax.frontend.onnx import from_onnx\n"
        f'converted = from_onnx(onnx.load("model.onnx"){task.spell(task.convert_options)})\n'
        "converted = relax.transform.DecomposeOpsForInference()(converted)"
    )
    model = onnx.load(str(exported))
    # The exporter drops inputs that the graph does not use.
    used = [task.input_names.index(node.name) for node in model.graph.input if node.name in task.input_names]
    with task.findings.unsupported_on_failure(listed_after("not supported for frontend ONNX:")):
        return relax.transform.DecomposeOpsForInference()(from_onnx(model, **task.convert_options)), used


def _from_export(program: Any, task: Task) -> tuple[Any, list[int]]:
    from tvm.relax.frontend.torch import from_exported_program

    task.note(
        "from tvm.relax.frontend.torch import from_exported_program\n"
        f"converted = from_exported_program(program{task.spell(task.convert_options)})"
    )
    with task.findings.unsupported_on_failure(listed_after("Unsupported function types")):
        return from_exported_program(program, **task.convert_options), list(range(len(task.inputs)))


def load(artifact: Path, task: Task) -> Runner:
    device = tvm.cpu()
    library = task.kept["unlinked"] if "unlinked" in task.kept else tvm.runtime.load_module(str(artifact))
    used_inputs = json.loads(artifact.with_suffix(".json").read_text())
    tensor = getattr(tvm.runtime, "tensor", None) or tvm.nd.array  # its name before 0.22
    task.note(
        'main = tvm.relax.VirtualMachine(executable, tvm.cpu())["main"]\ndef run(*tensors):\n'
        f"    result = main(*[tvm.runtime.tensor(tensors[index].numpy()) for index in {used_inputs}])\n"
        '    return [item.numpy() for item in ([result] if hasattr(result, "numpy") else result)]'
    )
    main = relax.VirtualMachine(library, device)["main"]

    def run(inputs: Arrays) -> Arrays:
        return _flatten(main(*[tensor(inputs[index], device) for index in used_inputs]))

    return run


def _flatten(result: Any) -> Arrays:
    if hasattr(result, "numpy"):
        return [result.numpy()]
    if isinstance(result, (bool, int, float)):
        return [np.asarray(result)]
    return [array for item in result for array in _flatten(item)]
