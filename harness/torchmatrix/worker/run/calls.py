"""The last step of a cell: loads an artifact in this process, makes its calls and times them. It needs no torch."""

from __future__ import annotations

import traceback
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Callable, ContextManager

from .. import protocol
from ..artifacts.contents import files_in
from ..backends.hooks import Backend
from ..backends.interface import Arrays, Runner, Task
from ..backends.matching import matched_runner
from ..protocol.arrays import save_samples
from ..protocol.events import Events
from ..protocol.messages import ArtifactMade, Facts, Job, Ran
from ..protocol.stages import BadModelFile, Stopped, Unavailable, describe, stage
from .generation import Call, Steps, run_data, run_steps, staged
from .timing import calls_in_turns, checked_calls, edge_calls, steady_calls


@dataclass
class Calls:
    """The inputs that an artifact is checked on."""

    samples: list[Arrays]  # the export example first
    sizes: list[str] = field(default_factory=list)  # the shapes of the last samples, where dimensions vary
    edge_inputs: dict[str, Arrays] = field(default_factory=dict)
    steps: Steps | None = None
    has_data: bool = False  # its inputs are in the cell's folder

    @property
    def usual(self) -> int:
        return len(self.samples) - len(self.sizes)


def announce_artifact(artifact: Any, calls: Calls, job: Job, task: Task, events: Events, is_final: bool = True) -> None:
    if is_final:
        report_size(artifact, task, events)
    if job.keeps_artifact and isinstance(artifact, Path) and artifact.exists():
        save_samples(task.folder / protocol.INPUTS, calls.samples[: calls.usual])
        events.send(ArtifactMade(str(artifact.relative_to(task.folder))))


def report_size(artifact: Any, task: Task, events: Events) -> None:
    if isinstance(artifact, Path) and artifact.exists():
        size = sum(file.stat().st_size for file in files_in(artifact, artifact.suffix))
        events.send(Facts(artifact_bytes=size, delegated_share=task.delegated_share))


def further_calls(call: Call, calls: Calls, task: Task, events: Events, data_step: str = protocol.DATA_SET) -> None:
    """Straight after the checked ones, in the order that eager torch had them."""
    if calls.steps:
        run_steps(call, calls.steps, task, events)
    if calls.has_data:
        with events.extra_step(data_step):
            run_data(call, task, events)


def load(backend: Backend, artifact: Any, task: Task, events: Events) -> Runner:
    if task.route in protocol.FOREIGN_ROUTES:
        return matched_runner(backend.open_artifact(artifact, task), task, events.send)
    return backend.load(artifact, task)


def learn_names(backend: Backend, artifact: Any, task: Task, events: Events) -> None:
    """For the recording that is kept beside an artifact of ours. Without them, its arrays go by order."""

    def call_once() -> None:
        task.input_aliases, task.output_aliases = [[name] for name in task.input_names], [[] for _ in task.outputs]
        matched_runner(backend.open_artifact(artifact, task), task, events.send)([a.copy() for a in task.inputs])

    if task.route not in protocol.FOREIGN_ROUTES and backend.loads:
        events.try_extra_step(protocol.NAMES, call_once)


def run_here(
    backend: Backend,
    artifact: Any,
    calls: Calls,
    job: Job,
    task: Task,
    events: Events,
    time_eager: Callable[[], list[float]] = list,
) -> Ran:
    reason = backend.cannot_run()
    if reason:
        ran = _evaluate(backend, artifact, calls, job, task, events, reason)
    else:
        with stage("run", events):
            runner = load(backend, artifact, task, events)
        task.reset_state()  # for a back end that runs the model's own objects
        ran = measure(runner, calls, job, task, events, time_eager)
    if job.keeps_artifact and protocol.NAMES not in job.skipped_steps:
        learn_names(backend, artifact, task, events)
    return ran


def measure(
    runner: Runner,
    calls: Calls,
    job: Job,
    task: Task,
    events: Events,
    time_eager: Callable[[], list[float]] = list,
    known_times: list[float] | None = None,
) -> Ran:
    """`known_times` are those of this very runner, which then is not timed again."""
    events.send(Facts(execution="native", delegated_share=task.delegated_share))
    if job.has_partner:
        first_ms, times = calls_in_turns(runner, calls.samples[0], job.latency_seconds, job.threads, events)
        return Ran(task.judged_precision, first_ms, times)
    with turn_if_timed(protocol.TO_MAKE_FIRST_CALL, job, events):
        checked = checked_calls(runner, calls.samples[:1], [], events)
    checked += checked_calls(runner, calls.samples[1:], calls.sizes, events)
    further_calls(staged(runner), calls, task, events)
    seconds, last_ms = (0 if known_times else job.latency_seconds), checked[calls.usual - 1][1]
    with stage("run", events), events.extra_step("timing"), turn_if_timed(protocol.TO_TIME, job, events):
        # Checked too: a JIT swaps in optimised code after its first calls.
        warm_outputs, times = steady_calls(runner, calls.samples[0], seconds, last_ms)
    save_samples(task.folder / protocol.OUTPUTS, [outputs for outputs, _ in checked] + [warm_outputs])
    eager_times = time_eager()
    if calls.edge_inputs:
        edge_calls(runner, calls.edge_inputs, task.folder, events)
    return Ran(task.judged_precision, checked[0][1], known_times or times, eager_times)


def turn_if_timed(purpose: str, job: Job, events: Events) -> ContextManager[None]:
    return events.turn(purpose if job.latency_seconds else protocol.TO_WORK)


def _evaluate(backend: Backend, artifact: Any, calls: Calls, job: Job, task: Task, events: Events, reason: str) -> Ran:
    """Outside any stage: what goes wrong here is ours, and leaves the cell converted."""
    if not backend.evaluates:
        raise Stopped("converted", None, reason)
    if protocol.EVALUATION in job.skipped_steps:
        why = "that ran out of time or memory, or crashed."
        raise Stopped("converted", None, f"{reason} Not evaluated: {why}", transient=True)
    with events.extra_step(protocol.EVALUATION):
        try:
            is_foreign = task.route in protocol.FOREIGN_ROUTES
            evaluator = load(backend, artifact, task, events) if is_foreign else backend.evaluate(artifact, task)
            outputs = list(map(evaluator, calls.samples))
            further_calls(lambda inputs, _: evaluator(inputs), calls, task, events, protocol.EVALUATION)
        except BadModelFile:
            raise
        except Exception as error:
            traceback.print_exc()
            why = str(error) if isinstance(error, Unavailable) else describe(error)
            transient = not isinstance(error, Unavailable) or error.__cause__ is not None  # maybe a lack of memory
            raise Stopped("converted", None, f"{reason} Not evaluated: {why}", transient=transient) from None
    save_samples(task.folder / protocol.OUTPUTS, [*outputs, outputs[0]])
    if calls.edge_inputs:
        edge_calls(evaluator, calls.edge_inputs, task.folder, events)
    events.send(Facts(execution="evaluated"))
    return Ran(task.judged_precision, not_run=reason)
