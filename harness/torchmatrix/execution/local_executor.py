"""Runs cells on this machine: from the cache where it can, and otherwise side by side."""

import contextlib
import dataclasses
import functools
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from packaging.version import Version

from torchmatrix.analysis.slowdowns import Suspect
from torchmatrix.core.credentials import without_secrets
from torchmatrix.core.errors import HarnessError
from torchmatrix.core.machine import default_jobs, describe_machine
from torchmatrix.core.processes import OutOfTime, check_interrupted
from torchmatrix.core.records import CellResult, Outcome
from torchmatrix.core.run_scope import current_scope, thread_pool
from torchmatrix.core.timing_lock import Alternation
from torchmatrix.execution import kept_artifacts
from torchmatrix.execution.cell_results import result_of, save_log
from torchmatrix.execution.conditions import conditions_for
from torchmatrix.execution.dependencies import digests_of
from torchmatrix.execution.executor import Setup
from torchmatrix.execution.given_data import DecodedData
from torchmatrix.execution.kept_artifacts import Kept
from torchmatrix.execution.queue import CellQueue
from torchmatrix.execution.result_cache import ResultCache
from torchmatrix.execution.self_references import SelfReferences
from torchmatrix.execution.shared_work import SharedWork
from torchmatrix.execution.speed_check import SpeedChecker
from torchmatrix.execution.worker_slot import Finished, SharedBySlots, WorkerSlot
from torchmatrix.plan.cells import Cell
from torchmatrix.plan.work import RETRY, TimingRound
from torchmatrix.targets.transports import Transports


class LocalExecutor:
    """Workers stay warm until it is closed."""

    def __init__(self, setup: Setup) -> None:
        self.results: dict[Cell, CellResult] = {}
        self._setup = setup
        self._settings = settings = setup.matrix.settings
        self._cache = ResultCache(setup.tools.store.root, setup.matrix)
        transports = Transports(setup.tools, setup.scratch)
        artifacts = setup.selection.out / kept_artifacts.FOLDER if setup.selection.keep_artifacts else None
        work, references = SharedWork(setup.scratch), SelfReferences(setup.scratch)
        self._shared = SharedBySlots(
            setup.tools, setup.scratch, transports, work, references, DecodedData(setup.scratch), artifacts
        )
        self._slots = [self.new_slot() for _ in range(settings.jobs or default_jobs(settings.threads))]

    def new_slot(self) -> WorkerSlot:
        return WorkerSlot(self._shared)

    def close(self) -> None:
        with contextlib.ExitStack() as closing:  # so that one failure leaves no other worker running
            closing.callback(self._setup.tools.store.retire_trials)
            for slot in self._slots:
                closing.callback(slot.close)

    def run(self, cells: Sequence[Cell], *, fresh: bool = False) -> list[CellResult]:
        self._setup.progress.add(cells)
        self._cache.look_again()
        use_cache = not (fresh or self._setup.selection.no_cache)
        to_run = []
        # One torch after another, so that a small store need not fetch any of them twice.
        for cell in sorted(cells, key=lambda cell: Version(cell.versions.get("torch", "0"))):
            check_interrupted()
            if cell.problem:
                self._record(cell, Outcome.of_problem(cell.problem, "install"))
            elif use_cache and not self._keeps_artifact(cell) and (entry := self._cache.get(cell)):
                self._record(cell, entry.outcome, entry.log, cached=True)
            else:
                to_run.append(cell)
        self._run_side_by_side(to_run)
        return [self.results[cell] for cell in cells]

    def retry(self, cells: Sequence[Cell]) -> Iterator[tuple[Cell, CellResult]]:
        for cell in cells:
            (result,) = self.run([cell.for_work(RETRY)], fresh=True)
            yield cell, result

    def forget(self, cell: Cell) -> None:
        self._cache.forget(cell)

    def confirm_speed(
        self, suspects: Sequence[Suspect], cells: Mapping[str, Cell], *, share: float = 1, fresh: bool = False
    ) -> None:
        SpeedChecker(self._setup, cells, self.time_in_turns, self.forget).confirm(suspects, share, fresh)

    def machine_for(self, cell: Cell) -> str:
        return self._setup.matrix.machine

    def describe_machines(self) -> dict[str, str]:
        return describe_machine()

    def notes(self) -> list[str]:
        return list(self._cache.notes)

    def time_in_turns(self, pairs: Sequence[Sequence[Cell]]) -> list[list[Outcome]]:
        """One round. Each side gets a new interpreter, since forks of an old one share its luck in memory layout."""
        for idle in self._slots:
            idle.close()
        timed = []
        with (
            contextlib.closing(self.new_slot()) as one,
            contextlib.closing(self.new_slot()) as other,
            thread_pool(2) as pool,
        ):
            for pair in pairs:
                time_one = functools.partial(self._time_one, Alternation(self._setup.tools.store.root))
                timed.append(list(pool.map(time_one, (one, other), pair)))
        return timed

    def _keeps_artifact(self, cell: Cell) -> bool:
        """The cache holds no artifacts."""
        return bool(self._shared.artifacts and cell.backend.name != "eager" and not cell.is_trial)

    def _time_one(self, alternation: Alternation, slot: WorkerSlot, cell: Cell) -> Outcome:
        timed = cell.for_work(TimingRound())
        conditions = conditions_for(timed, self._settings)
        return _bug_as_error(slot, lambda: slot.run_in_turns(alternation, timed, conditions)).outcome

    def _run_side_by_side(self, cells: Sequence[Cell]) -> None:
        self._shared.work.expect(cells)
        queue = CellQueue(cells)
        # First those whose warm worker is wanted, then those without one.
        slots = sorted(self._slots, key=lambda slot: (not queue.wants(slot.key), slot.key is not None))
        with thread_pool(len(slots)) as pool:
            list(pool.map(functools.partial(self._work_through, queue), slots[: len(cells)]))

    def _work_through(self, queue: CellQueue, slot: WorkerSlot) -> None:
        try:
            while cell := queue.take(slot.key):
                finished = self._run_one(slot, cell)
                self._shared.work.done(cell)
                self._record(cell, finished.outcome, finished.log, kept=finished.kept)
        except BaseException as error:
            slot.close()
            if not isinstance(error, OutOfTime):
                current_scope().cancelled.set()  # the other slots stop too
            raise

    def _run_one(self, slot: WorkerSlot, cell: Cell) -> Finished:
        check_interrupted()
        conditions = conditions_for(cell, self._settings)
        key, began = self._cache.key(cell), time.time_ns()
        on_stage = functools.partial(self._setup.progress.at_stage, cell)
        finished = _bug_as_error(slot, lambda: slot.run(cell, conditions, on_stage))
        outcome = finished.outcome.model_copy(update={"model_files": digests_of(cell.model, finished.reads)})
        if cell.work != RETRY:  # or a flaky pass could be taken for certain
            self._cache.put(key, cell, outcome, finished.log, finished.reads, min(began, finished.exported_ns or began))
        return dataclasses.replace(finished, outcome=outcome)

    def _record(
        self, cell: Cell, outcome: Outcome, log: str = "", cached: bool = False, kept: Kept | None = None
    ) -> None:
        log_file = save_log(log, self._setup.selection.out, cell)
        self.results[cell] = result = result_of(cell, outcome, self._setup.matrix, log_file, cached)
        if kept:
            result.artifact = str(kept.artifact.relative_to(self._setup.selection.out))
            result.recording = str(Path(result.artifact).with_name(kept.recording.name)) if kept.recording else None
        self._setup.progress.finished(cell, self.results[cell])


def _bug_as_error(slot: WorkerSlot, run: Callable[[], Finished]) -> Finished:
    try:
        return run()
    except Exception as error:
        slot.close()
        bug = HarnessError(f"A bug in torchmatrix ({type(error).__name__}: {error}). The log has the traceback.")
        return Finished(Outcome.of_problem(bug, None), without_secrets(traceback.format_exc()))
