"""Runs cells one after another, keeping a worker warm while they share an environment."""

import contextlib
import dataclasses
import functools
import os
import shutil
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from torchmatrix.analysis.evidence import OtherAnswers
from torchmatrix.analysis.fault import met_a_limit
from torchmatrix.core.credentials import without_secrets
from torchmatrix.core.errors import HarnessError, Unavailable, UsageError
from torchmatrix.core.records import Outcome
from torchmatrix.core.timing_lock import Alternation, Hold, SetHold, timing_lock
from torchmatrix.environments.toolbox import Toolbox
from torchmatrix.execution.conditions import Conditions
from torchmatrix.execution.dependencies import Read
from torchmatrix.execution.evidence_files import read_other_answers
from torchmatrix.execution.outcomes import edge_finding, outcome_of, with_edge_inputs_as_mismatches
from torchmatrix.execution.shared_work import SharedWork
from torchmatrix.execution.supervisor import Worker, import_options
from torchmatrix.modelfiles.sample_files import write_samples
from torchmatrix.plan.cells import Cell
from torchmatrix.plan.work import Experiment, TimingRound
from torchmatrix.targets.canary import Canaries
from torchmatrix.targets.observation import Observation
from torchmatrix.targets.remote_runtime import RemoteRuntime
from torchmatrix.targets.transports import Transports
from torchmatrix.worker import protocol
from torchmatrix.worker.messages import Job, Searched, Shipped, Stop, TieSearch, TurnWanted, encode

CANARY_SECONDS = 600
LOG_END_BYTES = 1_000_000  # kept of each end
OnStage = Callable[[str], None]


@dataclass(frozen=True)
class Finished:
    outcome: Outcome
    log: str = ""
    reads: tuple[Read, ...] = ()


def worker_key(cell: Cell) -> tuple[str, str]:
    assert cell.lock
    return cell.lock.key, f"{cell.backend.name} {import_options(cell)} {cell.target.name}"


@dataclass
class SharedBySlots:
    """What the worker slots of one run have in common."""

    tools: Toolbox
    scratch: Path
    transports: Transports
    work: SharedWork
    canaries: Canaries = field(default_factory=Canaries)
    failed_builds: dict[str, Outcome] = field(default_factory=dict)  # by lock


class WorkerSlot:
    def __init__(self, shared: SharedBySlots) -> None:
        self.key: tuple[str, str] | None = None
        self._shared = shared
        self._tools = shared.tools
        self._alternation: Alternation | None = None
        self._held = contextlib.ExitStack()
        self._built_at: int | None = None
        self._worker: Worker | None = None
        self._runtime: RemoteRuntime | None = None

    def close(self) -> None:
        self.key = self._worker = self._runtime = None
        self._held.close()

    def run_in_turns(self, alternation: Alternation, cell: Cell, conditions: Conditions) -> Finished:
        """Its timed calls alternate with those of a cell in another slot."""
        self._alternation = alternation
        try:
            return self.run(cell, conditions, lambda _: None)
        finally:
            self._alternation = None
            alternation.leave()

    def run(self, cell: Cell, conditions: Conditions, on_stage: OnStage) -> Finished:
        if cell.target.is_local_cpu:
            return self._run(cell, conditions, on_stage, None)

        def run_canary(canary: Cell) -> tuple[Outcome, str]:
            limits = dataclasses.replace(conditions.limits, seconds=CANARY_SECONDS)
            lenient = Conditions(limits, conditions.threads, latency_seconds=0)
            finished = self._run(canary, lenient, lambda stage: on_stage(f"canary, {stage}"), None)
            return finished.outcome, finished.log

        obstacle, log = self._shared.canaries.obstacle(cell, run_canary)
        finished = self._run(cell, conditions, on_stage, obstacle)
        return dataclasses.replace(finished, log=log + finished.log)

    def _run(self, cell: Cell, conditions: Conditions, on_stage: OnStage, obstacle: Stop | None) -> Finished:
        assert cell.lock
        failed_builds = self._shared.failed_builds
        if failure := failed_builds.get(cell.lock.key):
            return Finished(failure)
        try:
            job = self._job_for(cell, conditions, obstacle)
        except (Unavailable, HarnessError) as problem:
            return Finished(Outcome.of_problem(problem, "install"))
        try:
            with self._timing_lock():
                worker = self._worker_for(cell, conditions.threads, on_stage)
        except (HarnessError, OSError) as error:
            return Finished(failed_builds.setdefault(cell.lock.key, Outcome.of_problem(error, "install")))
        finished = self._run_with_retries(worker, cell, job, conditions, on_stage)
        if conditions.edge_inputs == "mismatch":
            finished = dataclasses.replace(finished, outcome=with_edge_inputs_as_mismatches(finished.outcome))
        if finished.outcome.failed and not cell.existing and self._tools.store.was_disturbed(cell.lock, self._built_at):
            self.close()
            trouble = HarnessError("Files of the stored environment changed while the cell ran. Run it again.")
            return Finished(Outcome.of_problem(trouble, None), finished.log)
        return finished

    def _job_for(self, cell: Cell, conditions: Conditions, obstacle: Stop | None) -> Job:
        shared_folder = self._shared.work.folder_for(cell)
        return Job(
            model=cell.model.source,
            backend=cell.backend.name,
            options=cell.options,
            threads=conditions.threads,
            latency_seconds=conditions.latency_seconds,
            timeout=conditions.limits.seconds,
            skipped_steps=_unwanted_steps(cell, conditions),
            target=self._shared.transports[cell.target].hardware(cell.backend),
            obstacle=obstacle,
            probe=cell.probe,
            has_partner=bool(self._alternation) and isinstance(cell.work, TimingRound),
            shared=str(shared_folder) if shared_folder else None,
            versions=cell.versions,
        )

    def _run_with_retries(
        self, worker: Worker, cell: Cell, job: Job, conditions: Conditions, on_stage: OnStage
    ) -> Finished:
        """A death that we may have caused is not held against the model."""
        attempt = functools.partial(self._attempt, worker, cell, job, conditions, on_stage)
        finished, seen = attempt(alone=False)
        edge_crashes, dropped_edge_calls = [], False
        while finished.outcome.failed and (step := seen.extra_step) in protocol.OPTIONAL_STEPS:
            if step in job.skipped_steps:
                break
            if step == protocol.EDGE_CALLS:
                dropped_edge_calls = True
                if _died_of_the_input(finished.outcome):
                    said = f"With {seen.last_edge_call}, the back end crashes. {finished.outcome.message}"
                    edge_crashes.append(edge_finding(seen.last_edge_call, said))
            job.skipped_steps.append(step)
            finished, seen = attempt(alone=False)
        if finished.outcome.status == "crash" and "SIGKILL" in (finished.outcome.message or ""):
            # The system may have run out of memory because of the cells beside it.
            job.has_partner = False
            finished, _ = attempt(alone=True)
        finished.outcome.findings += edge_crashes
        if dropped_edge_calls:
            finished.outcome.transient = True
        return finished

    def _worker_for(self, cell: Cell, threads: int, on_stage: OnStage) -> Worker:
        if self._worker and self._worker.usable and self.key == worker_key(cell):
            return self._worker
        self.close()
        assert cell.lock
        on_stage("install")
        if cell.existing:
            python = cell.existing.path
        else:
            interpreter = self._tools.interpreters.obtain(cell.lock.python)
            python = self._held.enter_context(self._tools.store.use(cell.lock, interpreter, trial=cell.is_trial))
            self._built_at = self._tools.store.built_at(cell.lock)
        on_stage("import")
        log = Path(tempfile.mkdtemp(dir=self._shared.scratch), "imports.log")
        worker = self._held.enter_context(contextlib.closing(Worker(python, cell, threads, log)))
        if worker.was_killed_importing():  # the system may have run out of memory
            worker = self._held.enter_context(contextlib.closing(Worker(python, cell, threads, log)))
            if worker.was_killed_importing():
                raise HarnessError("The system killed the worker twice while it was importing. Lower --jobs.")
        if runtime := self._shared.transports[cell.target].runtime_for(cell, threads):
            self._runtime = self._held.enter_context(contextlib.closing(runtime))
        self.key, self._worker = worker_key(cell), worker
        return worker

    def _attempt(
        self, worker: Worker, cell: Cell, job: Job, conditions: Conditions, on_stage: OnStage, alone: bool
    ) -> tuple[Finished, Observation]:
        limits = conditions.limits
        extra_step_seconds = limits.seconds + 2 * conditions.latency_seconds
        with (
            self._timing_lock() as set_hold,
            tempfile.TemporaryDirectory(dir=self._shared.scratch, ignore_cleanup_errors=True) as name,
        ):
            folder, seen = Path(name), Observation()
            if alone:
                set_hold(Hold.EXCLUSIVE)
                set_hold = _keep_hold

            def run(job: Job, folder: Path) -> Observation:
                (folder / protocol.JOB).write_text(encode(job), encoding="utf-8")
                write_samples(cell.model.samples, folder)
                grant_turn = functools.partial(self._grant_turn, set_hold)
                return worker.import_failure() or worker.run(folder, limits, extra_step_seconds, on_stage, grant_turn)

            def search_ties(wanted: TieSearch) -> Mapping[str, OtherAnswers] | None:
                own = Path(tempfile.mkdtemp(dir=folder, prefix="ties-"))
                ending = run(dataclasses.replace(job, tie_search=wanted), own).ending
                return read_other_answers(ending, own) if isinstance(ending, Searched) else None

            try:
                seen = run(job, folder)
                if isinstance(seen.ending, Shipped):
                    self._run_on_target(cell, job, folder, seen, on_stage, set_hold)
                if not seen.ran and shutil.disk_usage(folder).free < protocol.NEARLY_FULL_BYTES:
                    raise HarnessError(f"The disk that holds {self._tools.store.root} is full. Free some space.")
                outcome = outcome_of(seen, folder, conditions.tolerances, cell.environment, search_ties)
            except (HarnessError, UsageError, OSError) as error:
                outcome = Outcome.of_problem(error, None)
                self.close()  # its unread replies would be taken for the next cell's
            logs = [path for path in (worker.log, folder / protocol.LOG) if path.exists()]
            logs += sorted(folder.glob(f"ties-*/{protocol.LOG}"))
            log = without_secrets("".join(map(_read_log, logs)))
        return Finished(outcome, log, tuple(seen.reads)), seen

    def _timing_lock(self) -> contextlib.AbstractContextManager[SetHold]:
        return self._alternation.timing_lock() if self._alternation else timing_lock(self._tools.store.root)

    def _grant_turn(self, set_hold: SetHold, turn: TurnWanted) -> None:
        if turn.after_partner and self._alternation:
            set_hold(Hold.RELEASED)
            self._alternation.wait_for_turn()
        else:
            set_hold(Hold.EXCLUSIVE if turn.alone else Hold.SHARED)

    def _run_on_target(
        self, cell: Cell, job: Job, folder: Path, seen: Observation, on_stage: OnStage, set_hold: SetHold
    ) -> None:
        assert self._runtime
        try:
            self._runtime.run(cell, job, folder, seen, on_stage, set_hold)
        except (Unavailable, HarnessError) as problem:
            outcome = Outcome.of_problem(problem, "run")
            seen.ending = Stop(outcome.status, outcome.stage, outcome.message or "", transient=outcome.transient)


def _keep_hold(_: Hold) -> None:
    """For a cell that has the machine to itself from start to end."""


def _unwanted_steps(cell: Cell, conditions: Conditions) -> list[str]:
    if isinstance(cell.work, TimingRound):
        return [protocol.FINDINGS, protocol.EAGER_TIMING, protocol.EDGE_CALLS]
    if isinstance(cell.work, Experiment):
        # It needs edge inputs only where they can decide its status.
        return [protocol.FINDINGS] if conditions.edge_inputs == "mismatch" else [protocol.FINDINGS, protocol.EDGE_CALLS]
    return [protocol.EDGE_CALLS] if conditions.edge_inputs == "off" else []


def _died_of_the_input(outcome: Outcome) -> bool:
    """And not of a limit, or in our own evaluator, which reports how it ran only at its end."""
    return outcome.status == "crash" and outcome.execution is not None and not met_a_limit(outcome)


def _read_log(path: Path) -> str:
    with path.open("rb") as file:
        head, cut = file.read(LOG_END_BYTES), path.stat().st_size - 2 * LOG_END_BYTES
        if cut > 0:  # between lines, so that no secret is cut in two and missed
            file.seek(cut, os.SEEK_CUR)
            file.readline(LOG_END_BYTES)
            head = head.rpartition(b"\n")[0] + f"\n[about {cut:,} bytes are left out]\n".encode()
        return (head + file.read()).decode(errors="replace")
