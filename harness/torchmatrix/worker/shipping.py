"""Carries an artifact to another target, and runs it there with only its runtime and numpy."""

from __future__ import annotations

import contextlib
import dataclasses
import faulthandler
import os
import pickle
import re
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any, Iterator

from . import cuda, protocol
from .arrays import load_samples, save_samples
from .backends.hooks import Backend
from .backends.interface import Arrays, Runner, Task
from .events import Events
from .findings import Findings
from .messages import Facts, Job, Ran, Shipped
from .stages import Stopped, stage
from .timing import checked_calls, edge_calls, steady_calls, timed_call

SHIPMENT, ARRAYS = "shipment.pickle", "shipment.npz"
PICKLE_PROTOCOL = 4  # the newest that Python 3.7 reads
_CUSTOM_OP = re.compile(
    r"Unknown builtin op: (?!aten::|prim::|quantized::)(\w+::\w+)|Unknown type name '__torch__.torch.classes.([\w.]+)"
)
_AS_THEY_ARE = (
    *("options", "threads", "form", "route", "input_names", "input_orders", "target"),
    *("dynamic", "precision", "boundary_dtypes", "kept"),
)


@dataclasses.dataclass
class Shipment:
    artifact: str  # like the folders, relative to the cell's folder
    folders: list[str]
    task: dict[str, Any]
    input_dtypes: list[str]
    edge_inputs: list[str]
    sizes: list[str]
    findings: bool  # whether to look for them
    convert: bool  # whether that is still to do
    seconds: float
    latency_seconds: float


def pack(
    artifact: Path,
    made: set[Path],
    task: Task,
    job: Job,
    samples: list[Arrays],
    sizes: list[str],
    edge_inputs: dict[str, Arrays],
    convert: bool,
) -> Shipped:
    """`made` holds the files and folders that the artifact may need."""
    state = {name: getattr(task, name) for name in _AS_THEY_ARE}
    if convert:
        state["convert_options"] = task.convert_options
    paths = [inner for path in made for inner in (path, *path.rglob("*"))]
    shipment = Shipment(
        artifact=str(artifact.relative_to(task.folder)),
        folders=[str(path.relative_to(task.folder)) for path in paths if path.is_dir()],  # empty ones count too
        task=state,
        input_dtypes=[str(dtype).replace("torch.", "") for dtype in task.input_dtypes],
        edge_inputs=list(edge_inputs),
        sizes=sizes,
        findings=task.findings.enabled,
        convert=convert,
        seconds=job.timeout,
        latency_seconds=job.latency_seconds,
    )
    (task.folder / SHIPMENT).write_bytes(pickle.dumps(shipment, PICKLE_PROTOCOL))
    save_samples(task.folder / ARRAYS, [task.outputs, *edge_inputs.values(), *samples])
    files = [str(path.relative_to(task.folder)) for path in paths if path.is_file()]
    return Shipped([SHIPMENT, ARRAYS, *files])


def run_shipment(backend: Backend, folder: Path, events: Events) -> Ran:
    os.environ["TMPDIR"] = tempfile.tempdir = tempfile.mkdtemp(dir=folder)
    shipment: Shipment = pickle.loads((folder / SHIPMENT).read_bytes())
    for name in shipment.folders:
        (folder / name).mkdir(parents=True, exist_ok=True)
    outputs, *samples = load_samples(folder / ARRAYS)
    edge_inputs = {name: samples.pop(0) for name in shipment.edge_inputs}
    usual = len(samples) - len(shipment.sizes)
    task = Task(folder, findings=Findings(events, shipment.findings), outputs=outputs, **shipment.task)
    task.inputs, task.larger_inputs = samples[0], samples[usual if shipment.sizes else 0]
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(task.threads)
        task.input_dtypes = [getattr(sys.modules["torch"], name) for name in shipment.input_dtypes]
    if task.target.device == "cuda":
        cuda.start(events)
        task.device = "cuda"
    faulthandler.register(signal.SIGALRM, chain=True)  # the log shows where time ran out
    signal.setitimer(signal.ITIMER_REAL, shipment.seconds)
    artifact = folder / shipment.artifact
    if shipment.convert:
        with stage("convert", events):
            artifact = backend.convert(artifact, task)
    events.send(Facts(execution="emulated" if task.target.emulated else "native"))
    with _blaming_no_model_for_custom_ops(), stage("run", events):
        runner = backend.load(artifact, task)
    if task.target.emulated:
        runner = _with_time_for_each_call(runner, shipment.seconds)
    calls = checked_calls(runner, samples, shipment.sizes, events)
    seconds = shipment.latency_seconds
    times: list[float] = []
    signal.setitimer(signal.ITIMER_REAL, shipment.seconds + 2 * seconds)
    with stage("run", events):
        if task.target.emulated:
            warm_outputs, _ = timed_call(runner, samples[0])
        else:
            warm_outputs, times = steady_calls(runner, samples[0], seconds, calls[usual - 1][1])
    if edge_inputs:
        edge_calls(_with_time_for_each_call(runner, shipment.seconds), edge_inputs, folder, events)
    signal.alarm(0)
    save_samples(folder / protocol.OUTPUTS, [outputs for outputs, _ in calls] + [warm_outputs])
    return Ran(task.precision, first_call_ms=calls[0][1], times_ms=times)


def _with_time_for_each_call(run: Runner, seconds: float) -> Runner:
    def patient(inputs: Arrays) -> Arrays:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        return run(inputs)

    return patient


@contextlib.contextmanager
def _blaming_no_model_for_custom_ops() -> Iterator[None]:
    try:
        yield
    except Stopped as stopped:
        custom = _CUSTOM_OP.search(str(stopped))
        if not custom:
            raise
        message = f"The artifact needs {custom[1] or custom[2]}, and the code that registers it is not on the target."
        raise Stopped("unavailable", "run", message) from None
