"""Fits samples to a model's inputs before any environment is built, where its files tell what those are."""

import ast
from collections.abc import Sequence
from typing import Any

from torchmatrix.core.errors import UsageError
from torchmatrix.modelfiles.python_files import PythonFile
from torchmatrix.worker import fitting
from torchmatrix.worker.protocol import IMAGE
from torchmatrix.worker.protocol.requests import ModelSource
from torchmatrix.worker.protocol.stages import BadModelFile

_SIZED_BY_ARGUMENTS = ("torch.randn", "torch.rand", "torch.zeros", "torch.ones")


def check_samples(files: Sequence[fitting.SampleFile], source: ModelSource, code: PythonFile | None) -> None:
    inputs = [
        fitting.Input([spec["name"]] if spec["name"] else [], tuple(spec["shape"]), spec["dtype"], spec)
        for spec in source.shapes
    ]
    if code and not inputs and source.factory == "build":
        inputs = _written_in(code)
    is_partial = source.kind == "artifact"  # --input-shapes may describe only some of its inputs
    known = [file for file in files if _can_be_placed(file[1], inputs, is_partial)]
    try:
        fitting.fit_samples(known, inputs, source.normalize, fitting.resize_to_nearest)
    except BadModelFile as mistake:
        raise UsageError(str(mistake)) from None


def _can_be_placed(arrays: dict[str, Any], inputs: Sequence[fitting.Input], is_partial: bool) -> bool:
    """Arrays may be named after the parameters of forward(), which only the model itself knows."""
    if arrays.keys() <= {name for one in inputs for name in one.names}:
        return True
    return bool(inputs) and not is_partial and (IMAGE in arrays or len(arrays) == len(inputs) == 1)


def _written_in(code: PythonFile) -> list[fitting.Input]:
    """Those of an inputs() that only returns calls like torch.randn(1, 8). Empty for any other."""
    functions = [node for node in code.tree.body if isinstance(node, ast.FunctionDef) and node.name == "inputs"]
    if len(functions) != 1 or functions[0].decorator_list or not isinstance(last := functions[0].body[-1], ast.Return):
        return []
    if sum(isinstance(node, ast.Return) for node in ast.walk(functions[0])) > 1:
        return []
    calls = last.value.elts if isinstance(last.value, ast.Tuple | ast.List) else [last.value]
    shapes = list(map(_shape_of, calls))
    return [fitting.Input([], shape, "float32") for shape in shapes] if all(shapes) else []


def _shape_of(call: ast.expr | None) -> tuple[int, ...]:
    if not isinstance(call, ast.Call) or ast.unparse(call.func) not in _SIZED_BY_ARGUMENTS or call.keywords:
        return ()
    is_one_list = len(call.args) == 1 and isinstance(call.args[0], ast.Tuple | ast.List)
    nodes = call.args[0].elts if is_one_list else call.args  # type: ignore[attr-defined]
    sizes = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, int)]
    return tuple(sizes) if len(sizes) == len(nodes) else ()
