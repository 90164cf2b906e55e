"""Runs a packed artifact, or measures its memory, in a process that has only the runtime and NumPy."""

from __future__ import annotations

import importlib
import os
import re
from pathlib import Path

from ..backends.hooks import Backend
from ..backends.interface import Runner, Task
from ..protocol.events import Events
from ..protocol.messages import MemoryUsed, Ran, Reason
from ..protocol.requests import MeasureMemory, RunArtifact
from ..protocol.stages import Stopped, Unavailable, stage
from .calls import load, run_artifact, set_alarm
from .memory import peak_mb
from .packing import report_size, unpack

MEMORY_CALLS = 2  # ONNX Runtime plans its memory on the first, and takes it on the second
_CUSTOM_OP = re.compile(
    r"Unknown builtin op: (?!aten::|prim::|quantized::)(\w+::\w+)|Unknown type name '__torch__.torch.classes.([\w.]+)"
)


def run_packed(
    backend: Backend, request: RunArtifact | MeasureMemory, folder: Path, events: Events
) -> Ran | MemoryUsed:
    manifest, calls, task = unpack(folder, events)
    artifact = folder / manifest.path
    set_alarm(request.timeout, task)
    if isinstance(request, MeasureMemory):
        if request.cpus:  # a runtime sizes its thread pool by them, and some may be reserved just now
            os.sched_setaffinity(0, request.cpus)
        return _memory_used(backend, artifact, task, events)
    if not manifest.is_converted:
        with stage("convert", events):
            artifact = backend.convert(artifact, task)
        report_size(artifact, task, events)
    try:
        return run_artifact(backend, artifact, calls, request, task, events)
    except Stopped as stopped:
        custom = _CUSTOM_OP.search(str(stopped))
        if not custom:
            raise
        message = f"The artifact needs {custom[1] or custom[2]}, and the code that registers it is not on the target."
        raise Stopped(Reason.CANNOT_EXIST, "run", message) from None


def _memory_used(backend: Backend, artifact: Path, task: Task, events: Events) -> MemoryUsed:
    def load_and_run() -> Runner:
        runner = load(backend, artifact, task, events)
        for _ in range(MEMORY_CALLS):
            runner([array.copy() for array in task.inputs])
        return runner

    task.uses_defaults = True
    with stage("run", events):
        for module in backend.runtime_imports():
            importlib.import_module(module)
        own_mb = peak_mb(load_and_run, task.folder)
    reported = [report.peak_mb for report in task.reports if report.peak_mb]
    if len(reported) < len(task.reports):  # our own figure leaves its process out
        raise Unavailable("The runner reports no `peak_mb`.")
    return MemoryUsed(max(reported, default=own_mb))
