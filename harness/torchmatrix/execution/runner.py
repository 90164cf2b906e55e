"""Runs a plan's cells: from the cache where it can, side by side where it must."""

import contextlib
import dataclasses
import functools
import shutil
import time
import traceback
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol

from packaging.version import Version

from torchmatrix.analysis.overrides import Override
from torchmatrix.credentials import without_secrets
from torchmatrix.environments.interpreters import minor_of
from torchmatrix.environments.locking import package_name
from torchmatrix.environments.store import GB
from torchmatrix.environments.toolbox import Toolbox
from torchmatrix.errors import HarnessError, interrupted
from torchmatrix.execution import machine
from torchmatrix.execution.cache import Entry, ResultCache
from torchmatrix.execution.dependencies import digests_of
from torchmatrix.execution.lane import Conditions, Finished, Lane
from torchmatrix.execution.queue import CellQueue
from torchmatrix.execution.quiet import Relay
from torchmatrix.execution.shared_work import SharedWork
from torchmatrix.execution.supervisor import Limits
from torchmatrix.execution.targets.sites import Sites
from torchmatrix.files import try_lock, write_atomically
from torchmatrix.plan.cells import Cell
from torchmatrix.plan.planner import Plan
from torchmatrix.processes import OutOfTime, check_interrupted, wait_for_lock
from torchmatrix.records import CellResult, Outcome

ROUND_SECONDS = 0.18  # of timed calls; more rounds tell more than longer ones


class Progress(Protocol):
    def announce(self, text: str) -> None: ...

    def add(self, cells: Sequence[Cell]) -> None: ...

    def at_stage(self, cell: Cell, stage: str) -> None: ...

    def finished(self, cell: Cell, result: CellResult) -> None: ...


class Runner:
    def __init__(self, plan: Plan, tools: Toolbox, *, use_cache: bool) -> None:
        self.results: dict[Cell, CellResult] = {}
        self._plan = plan
        self._tools = tools
        self._use_cache = use_cache
        own_files = [cell.model.source.file for cell in (*plan.cells, *plan.elsewhere) if not cell.model.built_in]
        self.cache = ResultCache(tools.store.root, [*own_files, *map(str, filter(None, [plan.matrix_file]))])

    def cache_key(self, cell: Cell) -> str:
        return self.cache.key(cell, self._conditions(cell))

    def cached(self, cell: Cell) -> Entry | None:
        usable = self._use_cache and cell.lock
        return self.cache.get(self.cache_key(cell)) if usable else None

    @contextlib.contextmanager
    def started(self, out: Path, progress: Progress) -> Iterator[Path]:
        """Workers stay warm until this ends. Yields a scratch folder."""
        settings = self._plan.settings
        failed_builds: dict[str, Outcome] = {}
        self._out, self._progress = out, progress
        with _scratch_folder(self._tools.store.root) as scratch, contextlib.ExitStack() as stack:
            stack.callback(self._tools.store.retire_trials)
            self._shared, sites = SharedWork(scratch), Sites(self._tools, scratch)
            self._new_lane = functools.partial(Lane, self._tools, scratch, failed_builds, sites, self._shared)
            self._lanes = [
                stack.enter_context(contextlib.closing(self._new_lane()))
                for _ in range(settings.jobs or machine.default_jobs(settings.threads))
            ]
            yield scratch

    def run_plan(self) -> None:
        """After Ctrl-C, the finished cells are in `results`."""
        while cells := [cell for cell in self.wanted() if cell not in self.results]:
            self.run(cells)

    def wanted(self) -> list[Cell]:
        """The selected cells, and the context for those that have failed so far."""
        failed = {cell for cell, result in self.results.items() if result.failed}
        return [cell for cell in self._plan.cells if not cell.context or failed.intersection(cell.context_for)]

    def run(self, cells: Sequence[Cell], *, fresh: bool = False) -> list[CellResult]:
        def record(cell: Cell, outcome: Outcome, log: str = "", cached: bool = False) -> None:
            self.results[cell] = self.result_of(cell, outcome, _keep_log(log, self._out, cell), cached)
            self._progress.finished(cell, self.results[cell])

        self._progress.add(cells)
        self.cache.look_again()
        to_run = []
        # One torch after another, so that a small store need not fetch any of them twice.
        for cell in sorted(cells, key=lambda cell: Version(cell.versions.get("torch", "0"))):
            check_interrupted()
            if cell.problem:
                record(cell, Outcome.of_problem(cell.problem, "install"))
            elif not fresh and (entry := self.cached(cell)):
                record(cell, entry.outcome, entry.log, cached=True)
            else:
                to_run.append(cell)
        self._shared.expect(to_run)
        queue = CellQueue(to_run)

        def work(lane: Lane) -> None:
            try:
                while cell := queue.take(lane.key):
                    finished = self._run_one(lane, cell)
                    self._shared.done(cell)
                    record(cell, finished.outcome, finished.log)
            except BaseException as error:
                lane.close()
                if not isinstance(error, OutOfTime):
                    interrupted.set()
                raise

        lanes = sorted(self._lanes, key=lambda lane: (not queue.wants(lane.key), lane.key is not None))[: len(to_run)]
        with ThreadPoolExecutor(len(self._lanes)) as pool:
            list(pool.map(work, lanes))
        return [self.results[cell] for cell in cells]

    def time_in_turns(self, pairs: Sequence[Sequence[Cell]]) -> list[list[Outcome]]:
        """One round. Each side gets a new interpreter, since forks of an old one share its luck in memory layout."""
        for idle in self._lanes:
            idle.close()
        with (
            contextlib.closing(self._new_lane()) as one,
            contextlib.closing(self._new_lane()) as other,
            ThreadPoolExecutor(2) as pool,
        ):
            root = self._tools.store.root
            return [list(pool.map(self._time, (one, other), pair, [Relay(root)] * 2)) for pair in pairs]

    def forget(self, cell: Cell) -> None:
        self.cache.forget(self.cache_key(cell))

    def announce(self, text: str) -> None:
        self._progress.announce(text)

    def _time(self, lane: Lane, cell: Cell, relay: Relay) -> Outcome:
        timed = dataclasses.replace(cell, only_timed=True, purpose="timing")
        return _guarded(lane, lambda: lane.run_beside(relay, timed, self._conditions(timed))).outcome

    def _run_one(self, lane: Lane, cell: Cell) -> Finished:
        check_interrupted()
        conditions = self._conditions(cell)
        key, began = self.cache_key(cell), time.time_ns()
        finished = _guarded(lane, lambda: lane.run(cell, conditions, functools.partial(self._progress.at_stage, cell)))
        outcome = finished.outcome.model_copy(update={"model_files": digests_of(cell.model, finished.reads)})
        self.cache.put(key, cell, outcome, finished.log, finished.reads, began)
        return dataclasses.replace(finished, outcome=outcome)

    def _conditions(self, cell: Cell) -> Conditions:
        settings = self._plan.settings
        memory = int(settings.memory_gb * GB) if settings.memory_gb else machine.default_memory_limit()
        is_a_part = bool(
            cell.probe and (cell.probe.part or cell.probe.taps or cell.probe.control)
        )  # whose outputs have other names
        tolerances = tuple(
            Override(tuple(entry.output), entry.model_dump(include={"atol", "rtol"}, exclude_none=True))
            for entry in settings.tolerances
            if cell.is_in(entry) and not (entry.output and is_a_part)
        )
        seconds = 0 if cell.probe else settings.latency_seconds
        seconds = min(seconds, ROUND_SECONDS) if cell.only_timed else seconds
        return Conditions(Limits(settings.timeout, memory), settings.threads, seconds, tolerances, settings.edge_inputs)

    def result_of(self, cell: Cell, outcome: Outcome, log: str | None = None, cached: bool = False) -> CellResult:
        settings, lock = self._plan.settings, cell.lock
        packages = dict(cell.versions)
        python = packages.pop("python", None)
        own = cell.backend.package_for(cell.torch, cell.options)
        listed = {number: entry for number, entry in enumerate(settings.expected, 1) if cell.is_in(entry)}
        return CellResult(
            **dict(outcome),
            id=cell.id,
            model=cell.model.name,
            backend=cell.backend.name,
            backend_title=cell.backend.title,
            backend_package=package_name(own) if own else None,
            options=cell.options,
            target=cell.target.name,
            machine=self._plan.machine,
            hardware=machine.hardware_of(outcome, settings.threads),
            environment=cell.environment,
            python=python and minor_of(python),
            python_version=python,
            packages=packages if lock else {},
            requested=cell.requested,
            axes=cell.axes,
            as_of=str(lock.day) if lock and lock.day else None,
            notes=list(map(without_secrets, lock.notes)) if lock else [],
            rerun=without_secrets(cell.rerun_command(self._plan.rerun_flags)),
            log=log,
            expected=next((entry.reason for entry in listed.values() if entry.describes(outcome)), None),
            listed_under=[f"{number} ({e.reason.rstrip('.')})" for number, e in listed.items() if e.tried_by(outcome)],
            required=any(map(cell.may_be_in, settings.require)),
            cached=cached,
            context=cell.context,
        )


def _guarded(lane: Lane, run: Callable[[], Finished]) -> Finished:
    try:
        return run()
    except Exception as error:
        lane.close()
        bug = HarnessError(f"A bug in torchmatrix ({type(error).__name__}: {error}). The log has the traceback.")
        return Finished(Outcome.of_problem(bug, None), without_secrets(traceback.format_exc()))


def _keep_log(log: str, out: Path, cell: Cell) -> str | None:
    name = f"logs/{cell.id}.log"
    with contextlib.suppress(OSError):  # a full disk must not cost the verdict too
        if log:
            write_atomically(out / name, log)
            return name
    return None


@contextlib.contextmanager
def _scratch_folder(store_root: Path) -> Iterator[Path]:
    """Also clears away those of runs that were killed."""
    parent = store_root / "scratch"
    for lock in parent.glob("*.lock"):
        if abandoned := try_lock(lock):
            with abandoned:
                shutil.rmtree(lock.with_suffix(""), ignore_errors=True)
                lock.unlink(missing_ok=True)
    folder = parent / uuid.uuid4().hex[:8]
    with wait_for_lock(folder.with_suffix(".lock")):
        folder.mkdir()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            folder.with_suffix(".lock").unlink(missing_ok=True)
