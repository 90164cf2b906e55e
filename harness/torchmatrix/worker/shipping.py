"""Carries an artifact to another target, and runs it there with only its runtime and numpy."""

from __future__ import annotations

import dataclasses
import faulthandler
import os
import pickle
import signal
import sys
import tempfile
from pathlib import Path
from types import ModuleType
from typing import Any

from . import cuda, protocol
from .arrays import load_samples, save_samples
from .backends.interface import Arrays, Task
from .findings import Findings
from .protocol import Events, Hardware
from .stages import Stopped, stage
from .timing import checked_calls, steady_calls, timed_call

SHIPMENT, ARRAYS = "shipment.pickle", "shipment.npz"
PICKLE_PROTOCOL = 4  # the newest that Python 3.7 reads
_AS_THEY_ARE = ("options", "threads", "form", "route", "input_names", "dynamic", "precision", "boundary_dtypes", "kept")


def pack(artifact: Path, made: set[Path], task: Task, samples: list[Arrays], **facts: Any) -> dict[str, Any]:
    """`made` holds the files and folders that the artifact may need."""
    state = {name: getattr(task, name) for name in _AS_THEY_ARE}
    if facts["convert"]:
        state["convert_options"] = task.convert_options
    shipment = {
        "artifact": str(artifact.relative_to(task.folder)),
        "task": state,
        "target": dataclasses.asdict(task.target),
        "input_dtypes": [str(dtype).replace("torch.", "") for dtype in task.input_dtypes],
        **facts,
    }
    (task.folder / SHIPMENT).write_bytes(pickle.dumps(shipment, PICKLE_PROTOCOL))
    save_samples(task.folder / ARRAYS, [task.outputs, *samples])
    files = [file for path in made for file in (path, *path.rglob("*")) if file.is_file()]
    return {"status": "shipped", "files": [SHIPMENT, ARRAYS, *(str(f.relative_to(task.folder)) for f in files)]}


def run_shipment(backend: ModuleType, folder: Path, events: Events) -> dict[str, Any]:
    os.environ["TMPDIR"] = tempfile.tempdir = tempfile.mkdtemp(dir=folder)
    shipment = pickle.loads((folder / SHIPMENT).read_bytes())
    outputs, *samples = load_samples(folder / ARRAYS)
    task = Task(folder, findings=Findings(events, enabled=True), outputs=outputs, **shipment["task"])
    task.target = Hardware(**shipment["target"])
    task.inputs, task.larger_inputs = samples[0], samples[-1 if shipment["second_size"] else 0]
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(task.threads)
        task.input_dtypes = [getattr(sys.modules["torch"], name) for name in shipment["input_dtypes"]]
    if task.target.device == "cuda":
        cuda.start(events)
        task.device = "cuda"
    faulthandler.register(signal.SIGALRM, chain=True)  # the log shows where time ran out
    signal.setitimer(signal.ITIMER_REAL, shipment["seconds"])
    artifact = folder / shipment["artifact"]
    if shipment["convert"]:
        with stage("convert", events):
            artifact = backend.convert(artifact, task)
    events.send(execution="emulated" if task.target.emulated else "native")
    try:
        with stage("run", events):
            runner = backend.load(artifact, task)
    except Stopped as stopped:
        if shipment["has_setup"] and stopped.outcome["status"] == "fail":
            message = f"The model's setup() does not run on the target, and it did not load there without: {stopped}"
            raise Stopped("unavailable", "run", message) from None
        raise
    calls = checked_calls(runner, samples, shipment["second_size"], events)
    seconds = shipment["latency_seconds"]
    times: list[float] = []
    signal.setitimer(signal.ITIMER_REAL, shipment["seconds"] + 2 * seconds)
    with stage("run", events):
        if task.target.emulated:
            warm_outputs, _ = timed_call(runner, samples[0])
        else:
            warm_outputs, times = steady_calls(runner, samples[0], seconds, calls[1][1])
    signal.alarm(0)
    save_samples(folder / protocol.OUTPUTS, [outputs for outputs, _ in calls] + [warm_outputs])
    return {"status": "ran", "precision": task.precision, "first_call_ms": calls[0][1], "times_ms": times}
