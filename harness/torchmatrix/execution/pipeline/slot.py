"""Runs cells one after another, keeping a worker warm while they share an environment."""

import contextlib
import dataclasses
import functools
import tempfile
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from torchmatrix.core.core_reservations import CoreReservations
from torchmatrix.core.credentials import without_secrets
from torchmatrix.core.errors import HarnessError, Unavailable, UsageError
from torchmatrix.core.timing_lock import Alternation, Hold, ReserveCores, SetHold, timing_lock
from torchmatrix.environments.toolbox import Toolbox
from torchmatrix.execution.conditions import Conditions
from torchmatrix.execution.pipeline.attempt import Attempt, OnStage
from torchmatrix.execution.pipeline.cell_run import Finished
from torchmatrix.execution.pipeline.foreign_artifacts import with_remarks
from torchmatrix.execution.pipeline.given_data import DecodedData
from torchmatrix.execution.pipeline.kept_artifacts import keep_artifact
from torchmatrix.execution.pipeline.left_out import unless_a_file_was_left_out, unless_a_package_was_left_out
from torchmatrix.execution.pipeline.requests import job_for
from torchmatrix.execution.pipeline.retries import run_with_retries
from torchmatrix.execution.self_references import SelfReferences
from torchmatrix.execution.shared_work import SharedWork
from torchmatrix.execution.shipments import KeptShipment
from torchmatrix.execution.supervise.slot_workers import SlotWorkers
from torchmatrix.execution.supervise.worker import Worker
from torchmatrix.plan.cells import Cell
from torchmatrix.plan.work import TimingRound
from torchmatrix.records.outcome import Outcome
from torchmatrix.targets.canary import Canaries
from torchmatrix.targets.observation import Observation
from torchmatrix.targets.transports import Transports
from torchmatrix.worker import protocol
from torchmatrix.worker.protocol.messages import Job, Stop, TurnWanted

CANARY_SECONDS = 600


@dataclass
class SharedBySlots:
    """What the worker slots of one run have in common."""

    tools: Toolbox
    scratch: Path
    transports: Transports
    work: SharedWork
    self_references: SelfReferences
    data: DecodedData
    reservations: CoreReservations | None  # None where cores cannot be reserved
    artifacts: Path | None = None  # the folder to keep them in
    canaries: Canaries = field(default_factory=Canaries)
    failed_builds: dict[object, Outcome] = field(default_factory=dict)  # by locks

    def cores_for(self, conditions: Conditions, *slots: "WorkerSlot") -> ReserveCores | None:
        """None where the system cannot keep a process to some cores."""
        if not (reservations := self.reservations):
            return None
        return lambda: reservations.reserve(conditions.threads, [pid for slot in slots for pid in slot.pids])


class WorkerSlot:
    def __init__(self, shared: SharedBySlots) -> None:
        self._shared = shared
        self._tools = shared.tools
        self._alternation: Alternation | None = None
        self._workers = SlotWorkers(shared.tools, shared.scratch, shared.transports)

    @property
    def key(self) -> tuple[str, str] | None:
        return self._workers.key

    @property
    def pids(self) -> list[int]:
        return self._workers.pids

    def close(self) -> None:
        self._workers.close()

    def run_in_turns(
        self, alternation: Alternation, cell: Cell, conditions: Conditions, shipment: KeptShipment | None
    ) -> Finished:
        """Its timed calls alternate with those of a cell in another slot. With a shipment, it exports nothing."""
        self._alternation = alternation
        try:
            return self._run(cell, conditions, lambda _: None, shipment=shipment)
        finally:
            self._alternation = None
            alternation.leave()

    def run(self, cell: Cell, conditions: Conditions, on_stage: OnStage) -> Finished:
        folder = self._shared.artifacts
        keep_in = folder / cell.id if folder and not cell.is_trial else None
        if cell.model.is_artifact:
            return self._run_artifact(cell, conditions, on_stage, keep_in)
        obstacle, log = (None, "") if cell.target.is_local_cpu else self._ask_the_canary(cell, conditions, on_stage)
        finished = self._run(cell, conditions, on_stage, obstacle, keep_in)
        return dataclasses.replace(finished, outcome=with_remarks(finished.outcome, cell, None), log=log + finished.log)

    def _ask_the_canary(self, cell: Cell, conditions: Conditions, on_stage: OnStage) -> tuple[Stop | None, str]:
        def run_canary(canary: Cell) -> tuple[Outcome, str]:
            limits = dataclasses.replace(conditions.limits, seconds=CANARY_SECONDS)
            lenient = Conditions(limits, conditions.threads, latency_seconds=0)
            finished = self._run(canary, lenient, lambda stage: on_stage(f"canary, {stage}"))
            return finished.outcome, finished.log

        return self._shared.canaries.obstacle(cell, run_canary)

    def _run_artifact(self, cell: Cell, conditions: Conditions, on_stage: OnStage, keep_in: Path | None) -> Finished:
        def record(older: Cell, folder: Path) -> tuple[Outcome, Path | None]:
            untimed = dataclasses.replace(conditions, latency_seconds=0, dataset_samples=0, memory_runs=0)
            finished = self._run(older, untimed, lambda stage: on_stage(f"reference, {stage}"), keep_in=folder)
            return finished.outcome, finished.kept.recording if finished.kept else None

        reference = self._shared.self_references.find(cell, record)
        if reference.recording:
            source = dataclasses.replace(cell.model.source, recording=str(reference.recording))
            cell = dataclasses.replace(cell, model=dataclasses.replace(cell.model, source=source))
        finished = self._run(cell, conditions, on_stage, keep_in=keep_in)
        outcome = with_remarks(finished.outcome, cell, reference.cell)
        outcome.transient = outcome.transient or not reference.is_certain
        return dataclasses.replace(finished, outcome=outcome)

    def _run(
        self,
        cell: Cell,
        conditions: Conditions,
        on_stage: OnStage,
        obstacle: Stop | None = None,
        keep_in: Path | None = None,
        shipment: KeptShipment | None = None,
    ) -> Finished:
        assert cell.lock
        failed_builds = self._shared.failed_builds
        if failure := failed_builds.get(cell.lock_keys):
            return Finished(failure)
        try:
            job = dataclasses.replace(self._job_for(cell, conditions, obstacle), keeps_artifact=bool(keep_in))
        except (Unavailable, HarnessError) as problem:
            return Finished(Outcome.of_problem(problem, "install"))
        except UsageError as mistake:  # a file of its data set
            return Finished(Outcome(status="error", stage="load", message=str(mistake), bad_model_file=True))
        try:
            with self._timing_lock(conditions):
                if shipment:
                    self._workers.start_for_shipment(cell, conditions.threads)
                start = shipment or self._workers.start(cell, conditions.threads, on_stage)
        except (HarnessError, OSError) as error:
            return Finished(failed_builds.setdefault(cell.lock_keys, Outcome.of_problem(error, "install")))
        attempt = functools.partial(self._attempt, start, cell, job, conditions, on_stage, keep_in)
        finished = run_with_retries(attempt, job, edge_inputs_decide=conditions.edge_inputs == "mismatch")
        if finished.outcome.failed and self._workers.were_disturbed():
            self.close()
            trouble = HarnessError("Files of the stored environment changed while the cell ran. Run it again.")
            return Finished(Outcome.of_problem(trouble, None), finished.log)
        return finished

    def _job_for(self, cell: Cell, conditions: Conditions, obstacle: Stop | None) -> Job:
        shared = self._shared
        hardware = shared.transports[cell.target].hardware(cell.backend)
        job = job_for(cell, conditions, hardware, shared.work.folder_for(cell), shared.data)
        has_partner = bool(self._alternation) and isinstance(cell.work, TimingRound)
        return dataclasses.replace(job, obstacle=obstacle, has_partner=has_partner)

    def _attempt(
        self,
        start: Worker | KeptShipment,
        cell: Cell,
        job: Job,
        conditions: Conditions,
        on_stage: OnStage,
        keep_in: Path | None,
        alone: bool,
    ) -> tuple[Finished, Observation]:
        with (
            self._timing_lock(conditions) as set_hold,
            tempfile.TemporaryDirectory(dir=self._shared.scratch, ignore_cleanup_errors=True) as name,
        ):
            if alone:
                set_hold(Hold.EXCLUSIVE)
                set_hold = _keep_hold
            grant_turn, kept = functools.partial(self._grant_turn, set_hold, conditions), None
            shipment = None
            attempt = Attempt(cell, job, conditions, Path(name), start, self._workers, on_stage, set_hold, grant_turn)
            try:
                outcome = attempt.run(self._tools.store.root)
                outcome = unless_a_file_was_left_out(outcome, attempt.seen, cell)
                outcome = unless_a_package_was_left_out(outcome, attempt.seen, cell, self._tools.store)
                kept = keep_artifact(attempt.seen, outcome, attempt.folder, keep_in) if keep_in else None
                if isinstance(cell.work, TimingRound) and not self._alternation and not cell.runtime_only:
                    shipment = KeptShipment.of(attempt.seen, attempt.folder, self._shared.scratch)
            except (HarnessError, UsageError, OSError) as error:
                outcome = Outcome.of_problem(error, None)
                self.close()  # its unread replies would be taken for the next cell's
            seen = attempt.seen
            reads, exported_ns = tuple(seen.reads), attempt.exported_ns
            return Finished(outcome, attempt.log(), reads, kept, exported_ns, seen.peak_bytes, shipment), seen

    def _timing_lock(self, conditions: Conditions) -> contextlib.AbstractContextManager[SetHold]:
        if self._alternation:
            return self._alternation.timing_lock()
        cores = None if conditions.is_timed_exclusively else self._shared.cores_for(conditions, self)
        return timing_lock(self._tools.store.root, reserve_cores=cores)

    def _grant_turn(self, set_hold: SetHold, conditions: Conditions, turn: TurnWanted) -> None:
        match turn.purpose:
            case protocol.TO_TIME_AFTER_PARTNER if self._alternation:
                set_hold(Hold.RELEASED)
                self._alternation.wait_for_turn()
            case protocol.TO_TIME:
                set_hold(Hold.TIMING)
            case protocol.TO_MAKE_FIRST_CALL if conditions.is_timed_exclusively:  # it may compile for minutes
                set_hold(Hold.EXCLUSIVE)
            case protocol.TO_WAIT:
                set_hold(Hold.RELEASED)
            case _:
                set_hold(Hold.SHARED)


def with_bugs_as_errors(slot: WorkerSlot, run: Callable[[], Finished]) -> Finished:
    try:
        return run()
    except Exception as error:
        slot.close()
        bug = HarnessError(f"A bug in torchmatrix ({type(error).__name__}: {error}). The log has the traceback.")
        return Finished(Outcome.of_problem(bug, None), without_secrets(traceback.format_exc()))


def _keep_hold(_: Hold) -> None:
    """For a cell that has the machine to itself from start to end."""
