"""Loads TorchScript archives, torch.export programs and pickled modules onto the CPU."""

from __future__ import annotations

import inspect
import operator
import re
import shutil
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ..protocol.requests import ModelSource
from ..protocol.stages import BadModelFile
from .nesting import Arguments

_TRACED_DEVICE = re.compile(rb'torch\.device\("(?:cuda|mps|xpu)(?::\d+)?"\)')
_EXPORTED_DEVICE = re.compile(rb'\{"type": "(?:cuda|mps|xpu)", "index": \w+\}')
_BEFORE_TORCHS_OWN = 1  # the priority of a storage deserialiser


def load(source: ModelSource, options: dict[str, Any], folder: Path) -> Any:
    path = Path(source.file)
    if source.kind == "module":
        return _module_in(torch.load(str(path), map_location="cpu", **unrestricted()), source)
    if source.from_gpu:
        path = _moved_to_cpu(path, folder / "on-cpu")
    if source.kind == "torchscript":
        return jit(options, "load")(str(path), map_location="cpu")
    if not hasattr(getattr(torch, "export", None), "load"):
        raise AttributeError("this torch cannot load a torch.export program\ntorch.export.load came in torch 2.1.")
    # It has no map_location, and calls torch.load itself.
    torch.serialization.register_package(_BEFORE_TORCHS_OWN, lambda _: None, lambda storage, _: storage)
    with path.open("rb") as file:  # given a name, it insists on .pt2
        return torch.export.load(file)


def jit(options: dict[str, Any], name: str) -> Any:
    """torch.jit.trace or torch.jit.load, which torch 2.16 made private."""
    if options.get("api") == "private":
        return operator.attrgetter(jit_name(options, name).partition(".")[2])(torch)
    if not hasattr(torch.jit, name):
        # A failure, not something to work around: the user's own script stops here too.
        raise AttributeError(
            f"this torch no longer offers torch.jit.{name}\n"
            "Move to torch.export, or stay on torch 2.15 or older. To test the private functions that remain, "
            "list the back end as {name: torchscript, api: private}."
        )
    return getattr(torch.jit, name)


def jit_name(options: dict[str, Any], name: str) -> str:
    private = "_trace." if name == "trace" else "_serialization."
    return f"torch.jit.{private if options.get('api') == 'private' else ''}{name}"


def unrestricted() -> dict[str, bool]:
    return {"weights_only": False} if "weights_only" in inspect.signature(torch.load).parameters else {}


def is_program(value: Any) -> bool:
    return type(value).__name__ == "ExportedProgram"


def is_graph(module: torch.nn.Module) -> bool:
    return type(module).__module__ == "torch.fx.graph_module"


def program_arguments(program: Any, tensors: list[torch.Tensor]) -> Arguments:
    """Tensors nested as the program expects, among the constants that it was exported with."""
    inputs = [spec.arg for spec in program.graph_signature.input_specs if spec.kind.name == "USER_INPUT"]
    wanted = [argument.name for argument in inputs if not hasattr(argument, "value")]
    if len(wanted) != len(tensors):
        raise BadModelFile(f"The program takes {len(wanted)} tensor(s) ({', '.join(wanted)}), not {len(tensors)}.")
    remaining = list(tensors)
    leaves = [argument.value if hasattr(argument, "value") else remaining.pop(0) for argument in inputs]
    return Arguments(*torch.utils._pytree.tree_unflatten(leaves, program.call_spec.in_spec))


def _module_in(loaded: Any, source: ModelSource) -> Any:
    module = loaded[source.weights_key] if isinstance(loaded, Mapping) else loaded
    # DataParallel would scatter to the GPUs that it was saved with.
    wrappers = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)
    return module.module if isinstance(module, wrappers) else module


def _moved_to_cpu(path: Path, copy: Path) -> Path:
    """Copies an archive with the devices in its graph set to the CPU. map_location moves only the weights."""
    with zipfile.ZipFile(path) as original, zipfile.ZipFile(copy, "w") as moved:
        for name in original.namelist():
            if name.endswith((".py", ".json")):
                # Of equal length, since TorchScript finds source lines by their offsets.
                text = _TRACED_DEVICE.sub(
                    lambda m: b'torch.device("cpu"'.ljust(len(m[0]) - 1) + b")", original.read(name)
                )
                moved.writestr(name, _EXPORTED_DEVICE.sub(b'{"type": "cpu", "index": null}', text))
            else:
                with original.open(name) as member, moved.open(name, "w", force_zip64=True) as target:
                    shutil.copyfileobj(member, target)
    return copy
