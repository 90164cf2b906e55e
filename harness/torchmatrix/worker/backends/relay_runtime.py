"""Runs what Relay or tvmc compiled. It needs only TVM's runtime, as a board has it."""

from __future__ import annotations

import re
import tarfile
import tempfile
from pathlib import Path
from typing import Any

import tvm

from .interface import Arrays, Opened, Port, Runner, Task, numbered
from .tvm_targets import device_of, flatten

_IN_A_PACKAGE = ("mod.so", "mod.tar", "mod.json", "mod.params", "lib.so", "lib.tar")


def open_artifact(artifact: Path, task: Task) -> Opened:
    """Opens a library from export_library, or the package that `tvmc compile` writes."""
    library, files = _loaded(artifact, task)
    if _has(library, "vm_load_executable"):
        return virtual_machine(library, task)
    return _opened(_graph_executor(library, files, task))


def load_package(package: Path, task: Task) -> Runner:
    return by_name(_graph_executor(*_loaded(package, task), task), task)


def _loaded(artifact: Path, task: Task) -> tuple[Any, dict[str, Path]]:
    files = _unpacked(artifact, task) if tarfile.is_tarfile(artifact) else {}
    library = next((file for name, file in files.items() if name.endswith((".so", ".tar"))), artifact)
    return tvm.runtime.load_module(str(library)), files


def _unpacked(package: Path, task: Task) -> dict[str, Path]:
    """A tvmc package's files, by name. Empty for an archive of object files, which TVM loads as it is."""
    folder = Path(tempfile.mkdtemp(dir=task.folder))
    with tarfile.open(package) as archive:
        names = [name for name in _IN_A_PACKAGE if name in archive.getnames()]
        for name in names:
            archive.extract(name, folder)
    return {name: folder / name for name in names}


def _has(library: Any, function: str) -> bool:
    try:
        library.get_function(function)
    except AttributeError:
        return False
    return True


def _graph_executor(library: Any, files: dict[str, Path], task: Task) -> Any:
    from tvm.contrib import graph_executor

    if "mod.json" not in files:
        return graph_executor.GraphModule(library["default"](device_of(task)))
    executor = graph_executor.create(files["mod.json"].read_text(encoding="utf-8"), library, device_of(task))
    executor.load_params(bytearray(files["mod.params"].read_bytes()))
    return executor


def _opened(executor: Any) -> Opened:
    shapes, dtypes = executor.get_input_info()
    # In no order of their own, and among the weights that relay.build bound, which it calls p0, p1 and so on.
    names = sorted((str(name) for name in shapes if not re.fullmatch(r"p\d+", name)), key=executor.get_input_index)
    inputs = [Port(name, list(map(int, shapes[name])), str(dtypes[name])) for name in names]

    def run(arrays: Arrays) -> dict[str, Any]:
        executor.run(**dict(zip(names, arrays)))
        return numbered([executor.get_output(index).numpy() for index in range(executor.get_num_outputs())])

    return Opened(inputs, run)


def virtual_machine(library: Any, task: Task) -> Opened:
    from tvm.runtime.vm import Executable, VirtualMachine

    machine = VirtualMachine(library, device_of(task))
    inputs = [Port(str(name)) for name in Executable(library).get_function_params("main")]
    return Opened(inputs, lambda arrays: numbered(flatten(machine.run(*arrays))))


def by_name(executor: Any, task: Task) -> Runner:
    """A runner for a graph executor of our own export, which may have dropped the inputs that it does not use."""
    used = {name: index for index, name in enumerate(task.input_names) if executor.get_input_index(name) >= 0}

    def run(inputs: Arrays) -> Arrays:
        executor.run(**{name: inputs[index] for name, index in used.items()})
        return [executor.get_output(index).numpy() for index in range(executor.get_num_outputs())]

    return run
