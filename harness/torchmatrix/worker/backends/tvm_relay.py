"""TVM 0.8 to 0.19, as vendor SDKs ship it: a trace, Relay and the graph executor."""

from __future__ import annotations

import re
import tarfile
import tempfile
from pathlib import Path
from typing import Any

import tvm

from ..findings import listed_after
from ..stages import Unavailable
from .interface import Arrays, Opened, Port, Runner, Task, numbered, release
from .tvm_targets import compile_target, device_of, load_library, save_library


def export(model: Any, example: tuple[Any, ...], task: Task) -> Path:
    from .torch_runtime import trace

    if release(tvm) < (0, 8):
        raise Unavailable("The Relay route needs TVM 0.8 or later.")
    if any(task.dynamic):
        raise Unavailable("Relay's graph executor has no dynamic dimensions.")
    if not tvm.runtime.enabled("llvm"):
        raise Unavailable("This TVM was built without LLVM, so it cannot compile for the CPU.")
    return trace(model, example, task)


def convert(exported: Path, task: Task) -> Path:
    import torch
    from tvm import relay  # which a board's runtime-only build lacks

    inputs = [(name, (array.shape, str(array.dtype))) for name, array in zip(task.input_names, task.inputs)]
    with task.findings.unsupported_on_failure(listed_after("operators are not implemented:")):
        module, weights = relay.frontend.from_pytorch(torch.jit.load(str(exported)), inputs, **task.convert_options)
    with tvm.transform.PassContext(opt_level=3):
        return save_library(relay.build(module, target=compile_target(task), params=weights), task)


def load(artifact: Path, task: Task) -> Runner:
    from tvm.contrib.graph_executor import GraphModule

    executor = GraphModule(load_library(artifact, task)["default"](device_of(task)))
    used = [index for index, name in enumerate(task.input_names) if executor.get_input_index(name) >= 0]

    def run(inputs: Arrays) -> Arrays:
        for index in used:
            executor.set_input(task.input_names[index], inputs[index])
        executor.run()
        return [executor.get_output(index).numpy() for index in range(executor.get_num_outputs())]

    return run


def open_artifact(artifact: Path, task: Task) -> Opened:
    """A library from export_library, or the archive that `tvmc compile` writes."""
    from tvm.contrib import graph_executor

    if tarfile.is_tarfile(artifact) and "mod.json" in _members(artifact):
        unpacked = Path(tempfile.mkdtemp(dir=task.folder))
        with tarfile.open(artifact) as archive:
            for name in {"mod.so", "mod.tar", "mod.json", "mod.params"} & set(_members(artifact)):
                archive.extract(name, unpacked)
        library = next(path for path in (unpacked / "mod.so", unpacked / "mod.tar") if path.exists())
        graph, weights = (unpacked / "mod.json").read_text(encoding="utf-8"), (unpacked / "mod.params").read_bytes()
        executor = graph_executor.create(graph, tvm.runtime.load_module(str(library)), device_of(task))
        executor.load_params(bytearray(weights))
    else:
        executor = graph_executor.GraphModule(tvm.runtime.load_module(str(artifact))["default"](device_of(task)))
    shapes, dtypes = executor.get_input_info()
    # In no order of their own, and among the weights that relay.build bound, which it calls p0, p1 and so on.
    names = sorted((str(name) for name in shapes if not re.fullmatch(r"p\d+", name)), key=executor.get_input_index)
    inputs = [Port(name, list(map(int, shapes[name])), str(dtypes[name])) for name in names]

    def run(arrays: Arrays) -> dict[str, Any]:
        executor.run(**dict(zip(names, arrays)))
        return numbered([executor.get_output(index).numpy() for index in range(executor.get_num_outputs())])

    return Opened(inputs, run)


def _members(archive: Path) -> list[str]:
    with tarfile.open(archive) as opened:
        return opened.getnames()
