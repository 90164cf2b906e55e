"""Runs cells one after another, keeping a worker warm while they share an environment."""

import contextlib
import dataclasses
import functools
import json
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from torchmatrix.environments.toolbox import Toolbox
from torchmatrix.errors import HarnessError, UsageError
from torchmatrix.execution.dependencies import Read
from torchmatrix.execution.outcomes import outcome_of
from torchmatrix.execution.quiet import working
from torchmatrix.execution.supervisor import Limits, Observation, Worker, import_options
from torchmatrix.modelfiles.samples import write_samples
from torchmatrix.plan.cells import Cell
from torchmatrix.records import Outcome
from torchmatrix.worker import protocol

NEARLY_FULL_BYTES = 50_000_000
OUR_OWN_ERRANDS = ("float64", "findings", "clues")  # only we want these, so dying there is not held against a model


@dataclass(frozen=True)
class Conditions:
    """The settings that can change a cell's result."""

    limits: Limits
    threads: int
    latency_seconds: float
    tolerance: dict[str, float]


@dataclass(frozen=True)
class Finished:
    outcome: Outcome
    log: str = ""
    reads: tuple[Read, ...] = ()


def worker_key(cell: Cell) -> tuple[str, str]:
    assert cell.lock
    return cell.lock.key, f"{cell.backend.name} {import_options(cell)}"


class Lane:
    def __init__(self, tools: Toolbox, scratch: Path, failed_builds: dict[str, Outcome]) -> None:
        self.key: tuple[str, str] | None = None
        self._tools = tools
        self._scratch = scratch
        self._failed_builds = failed_builds
        self._held = contextlib.ExitStack()
        self._worker: Worker | None = None

    def close(self) -> None:
        self.key = self._worker = None
        self._held.close()

    def run(self, cell: Cell, conditions: Conditions, on_stage: Callable[[str], None]) -> Finished:
        assert cell.lock
        if failure := self._failed_builds.get(cell.lock.key):
            return Finished(failure)
        try:
            with working(self._tools.store.root):
                worker = self._worker_for(cell, conditions.threads, on_stage)
        except (HarnessError, OSError) as error:
            failure = Outcome(status="error", stage="install", message=str(error))
            return Finished(self._failed_builds.setdefault(cell.lock.key, failure))
        attempt = functools.partial(self._attempt, worker, cell, conditions, on_stage)
        skipped = ["findings"] if cell.probe else []
        finished, errand = attempt(skipped, alone=False)
        while errand in OUR_OWN_ERRANDS and errand not in skipped and finished.outcome.failed:
            skipped.append(errand)
            finished, errand = attempt(skipped, alone=False)
        if finished.outcome.status == "crash" and "SIGKILL" in (finished.outcome.message or ""):
            # The system may have run out of memory because of the cells beside it.
            finished, _ = attempt(skipped, alone=True)
        return finished

    def _worker_for(self, cell: Cell, threads: int, on_stage: Callable[[str], None]) -> Worker:
        if self._worker and self._worker.usable and self.key == worker_key(cell):
            return self._worker
        self.close()
        assert cell.lock
        on_stage("install")
        if cell.existing:
            python = cell.existing.path
        else:
            interpreter = self._tools.interpreters.obtain(cell.lock.python)
            python = self._held.enter_context(self._tools.store.use(cell.lock, interpreter, trial=bool(cell.purpose)))
        on_stage("import")
        log = Path(tempfile.mkdtemp(dir=self._scratch), "imports.log")
        worker = self._held.enter_context(contextlib.closing(Worker(python, cell, threads, log)))
        worker.import_failure()
        self.key, self._worker = worker_key(cell), worker
        return worker

    def _attempt(
        self,
        worker: Worker,
        cell: Cell,
        conditions: Conditions,
        on_stage: Callable[[str], None],
        skipped_errands: list[str],
        alone: bool,
    ) -> tuple[Finished, str | None]:
        """The result, and the errand that the cell was on when it ended."""
        source, threads, seconds = dataclasses.asdict(cell.model.source), conditions.threads, conditions.latency_seconds
        probe = dataclasses.asdict(cell.probe) if cell.probe else None
        job = protocol.Job(source, cell.backend.name, cell.options, threads, seconds, skipped_errands, probe)
        errand_seconds = conditions.limits.seconds + 2 * conditions.latency_seconds
        with (
            working(self._tools.store.root) as take_turn,
            tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as name,
        ):
            folder, seen = Path(name), Observation()
            if alone:
                take_turn(True)
            try:
                (folder / protocol.JOB).write_text(json.dumps(dataclasses.asdict(job)), encoding="utf-8")
                write_samples(cell.model.samples, folder)
                seen = worker.import_failure() or worker.run(
                    folder, conditions.limits, errand_seconds, on_stage, (lambda _: None) if alone else take_turn
                )
                if seen.outcome["status"] != "ran" and shutil.disk_usage(folder).free < NEARLY_FULL_BYTES:
                    raise HarnessError(f"The disk that holds {self._tools.store.root} is full. Free some space.")
                outcome = outcome_of(seen, folder, conditions.tolerance, cell.environment)
            except (HarnessError, UsageError, OSError) as error:
                outcome = Outcome(status="error", message=str(error))
                self.close()  # its unread replies would be taken for the next cell's
            logs = [path for path in (worker.log, folder / protocol.LOG) if path.exists()]
            log = "".join(path.read_text(encoding="utf-8", errors="replace") for path in logs)
        return Finished(outcome, log, tuple(seen.reads)), seen.facts.get("errand")
