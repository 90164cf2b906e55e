"""Carries an artifact to another target or runtime, and runs it there with only that runtime and NumPy."""

from __future__ import annotations

import contextlib
import dataclasses
import faulthandler
import importlib
import os
import pickle
import re
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any, Iterator

from .. import cuda, protocol
from ..backends.hooks import Backend
from ..backends.interface import Arrays, Runner, Task
from ..findings.collecting import Findings
from ..protocol.arrays import load_samples, save_samples
from ..protocol.events import Events
from ..protocol.messages import Facts, Job, MemoryUsed, Packed, Ran, Shipped
from ..protocol.stages import Stopped, describe, stage
from .calls import Calls, further_calls, learn_names, load, report_size, run_here
from .generation import Steps, staged
from .memory import peak_mb
from .timing import checked_calls, edge_calls, steady_calls, timed_call

SHIPMENT, ARRAYS = "shipment.pickle", "shipment.npz"
MEMORY_CALLS = 2  # ONNX Runtime plans its memory on the first, and takes it on the second
PICKLE_PROTOCOL = 4  # the newest that Python 3.7 reads
_CUSTOM_OP = re.compile(
    r"Unknown builtin op: (?!aten::|prim::|quantized::)(\w+::\w+)|Unknown type name '__torch__.torch.classes.([\w.]+)"
)
_AS_THEY_ARE = (
    *("options", "threads", "form", "route", "input_names", "input_orders", "target"),
    *("dynamic", "precision", "boundary_dtypes", "kept", "input_aliases", "output_aliases"),
)


@dataclasses.dataclass
class Shipment:
    artifact: str  # like the folders, relative to the cell's folder
    folders: list[str]
    task: dict[str, Any]
    input_dtypes: list[str]
    edge_inputs: list[str]
    sizes: list[str]
    steps: tuple[int, dict[int, int], bool] | None  # how many, and how they are wired
    has_data: bool
    findings: bool  # whether to look for them
    convert: bool  # whether that is still to do
    wants_names: bool
    seconds: float
    latency_seconds: float


def pack(artifact: Path, made: set[Path], task: Task, job: Job, calls: Calls, convert: bool = False) -> Shipped:
    """`made` holds the files and folders that the artifact may need."""
    if not isinstance(artifact, Path) or not artifact.exists():
        raise Stopped("unavailable", "run", "The back end saved no file that another runtime could load.")
    state = {name: getattr(task, name) for name in _AS_THEY_ARE}
    if convert:
        state["convert_options"] = task.convert_options
    steps = calls.steps
    paths = [inner for path in made for inner in (path, *path.rglob("*"))]
    shipment = Shipment(
        artifact=str(artifact.relative_to(task.folder)),
        folders=[str(path.relative_to(task.folder)) for path in paths if path.is_dir()],  # empty ones count too
        task=state,
        input_dtypes=[str(dtype).replace("torch.", "") for dtype in task.input_dtypes],
        edge_inputs=list(calls.edge_inputs),
        sizes=calls.sizes,
        steps=(len(steps.inputs), steps.carried, steps.is_all_carried) if steps else None,
        has_data=calls.has_data,
        findings=task.findings.enabled,
        convert=convert,
        wants_names=job.keeps_artifact and protocol.NAMES not in job.skipped_steps,
        seconds=job.timeout,
        latency_seconds=job.latency_seconds,
    )
    (task.folder / SHIPMENT).write_bytes(pickle.dumps(shipment, PICKLE_PROTOCOL))
    step_inputs = steps.inputs if steps else []
    save_samples(task.folder / ARRAYS, [task.outputs, *calls.edge_inputs.values(), *step_inputs, *calls.samples])
    files = [str(path.relative_to(task.folder)) for path in paths if path.is_file()]
    return Shipped([SHIPMENT, ARRAYS, *files, *([protocol.FED_INPUTS] if calls.has_data else [])])


def pack_for_measuring(artifact: Any, made: set[Path], task: Task, job: Job, calls: Calls, events: Events) -> None:
    """For a cell that runs its artifact itself, beside torch and the converter."""
    if protocol.PACKING not in job.skipped_steps and task.device == "cpu" and isinstance(artifact, Path):
        try:
            events.send(Packed(pack(artifact, made, task, job, Calls(calls.samples[:1])).files))
        except Exception as error:  # a plugin may keep what cannot be carried
            print(f"[torchmatrix] the artifact cannot be carried, so its memory is not measured: {describe(error)}")


def _unpack(folder: Path, events: Events) -> tuple[Shipment, Calls, Task]:
    shipment: Shipment = pickle.loads((folder / SHIPMENT).read_bytes())
    for name in shipment.folders:
        (folder / name).mkdir(parents=True, exist_ok=True)
    outputs, *samples = load_samples(folder / ARRAYS)
    edge_inputs = {name: samples.pop(0) for name in shipment.edge_inputs}
    steps = shipment.steps and Steps([samples.pop(0) for _ in range(shipment.steps[0])], *shipment.steps[1:])
    calls = Calls(samples, shipment.sizes, edge_inputs, steps, shipment.has_data)
    task = Task(folder, findings=Findings(events, shipment.findings), outputs=outputs, **shipment.task)
    task.inputs, task.larger_inputs = samples[0], samples[calls.usual if shipment.sizes else 0]
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(task.threads)
        task.input_dtypes = [getattr(sys.modules["torch"], name) for name in shipment.input_dtypes]
    if task.target.device == "cuda":
        cuda.start(events)
        task.device = "cuda"
    return shipment, calls, task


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
        return MemoryUsed(peak_mb(load_and_run, task.folder))


def run_shipment_here(backend: Backend, job: Job, folder: Path, events: Events) -> Ran | MemoryUsed:
    """On this machine, where the host enforces the limits."""
    shipment, calls, task = _unpack(folder, events)
    if (folder / protocol.MEMORY_WANTED).exists():
        if job.cpus:  # a runtime sizes its thread pool by them, and some may be reserved just now
            os.sched_setaffinity(0, job.cpus)
        return _memory_used(backend, folder / shipment.artifact, task, events)
    with _blaming_no_model_for_custom_ops():
        return run_here(backend, folder / shipment.artifact, calls, job, task, events)


def run_shipment(backend: Backend, folder: Path, events: Events) -> Ran | MemoryUsed:
    """On another target, where this process times itself out."""
    os.environ["TMPDIR"] = tempfile.tempdir = tempfile.mkdtemp(dir=folder)
    shipment, calls, task = _unpack(folder, events)
    samples, edge_inputs = calls.samples, calls.edge_inputs
    faulthandler.register(signal.SIGALRM, chain=True)  # the log shows where time ran out
    signal.setitimer(signal.ITIMER_REAL, shipment.seconds)
    artifact = folder / shipment.artifact
    if (folder / protocol.MEMORY_WANTED).exists():
        return _memory_used(backend, artifact, task, events)
    if shipment.convert:
        with stage("convert", events):
            artifact = backend.convert(artifact, task)
        report_size(artifact, task, events)
    events.send(Facts(execution="emulated" if task.target.emulated else "native"))
    with _blaming_no_model_for_custom_ops(), stage("run", events):
        runner = load(backend, artifact, task, events)
    if task.target.emulated:
        runner = _with_time_for_each_call(runner, shipment.seconds)
    checked = checked_calls(runner, samples, shipment.sizes, events)
    further_calls(staged(_with_time_for_each_call(runner, shipment.seconds)), calls, task, events)
    seconds = shipment.latency_seconds
    times: list[float] = []
    signal.setitimer(signal.ITIMER_REAL, shipment.seconds + 2 * seconds)
    with stage("run", events):
        if task.target.emulated:
            warm_outputs, _ = timed_call(runner, samples[0])
        else:
            warm_outputs, times = steady_calls(runner, samples[0], seconds, checked[calls.usual - 1][1])
    if edge_inputs:
        edge_calls(_with_time_for_each_call(runner, shipment.seconds), edge_inputs, folder, events)
    if shipment.wants_names:
        learn_names(backend, artifact, task, events)
    signal.alarm(0)
    save_samples(folder / protocol.OUTPUTS, [outputs for outputs, _ in checked] + [warm_outputs])
    return Ran(task.judged_precision, first_call_ms=checked[0][1], times_ms=times)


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
