"""Runs cells one after another, keeping a worker warm while they share an environment."""

import contextlib
import dataclasses
import functools
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from torchmatrix.analysis.evidence import OtherAnswers
from torchmatrix.analysis.fault import met_a_limit
from torchmatrix.analysis.overrides import Override
from torchmatrix.credentials import without_secrets
from torchmatrix.environments.toolbox import Toolbox
from torchmatrix.errors import HarnessError, Unavailable, UsageError
from torchmatrix.execution.dependencies import Read
from torchmatrix.execution.evidence_files import read_other_answers
from torchmatrix.execution.observation import Observation
from torchmatrix.execution.outcomes import edge_finding, outcome_of, with_edge_inputs_as_mismatches
from torchmatrix.execution.quiet import Relay, TakeTurn, working
from torchmatrix.execution.shared_work import SharedWork, exporter_packages
from torchmatrix.execution.supervisor import NEARLY_FULL_BYTES, Limits, Worker, import_options
from torchmatrix.execution.targets.canary import Obstacle
from torchmatrix.execution.targets.sites import Sites
from torchmatrix.execution.targets.station import Station
from torchmatrix.modelfiles.samples import write_samples
from torchmatrix.plan.cells import Cell
from torchmatrix.records import Outcome
from torchmatrix.worker import protocol

# Only we want these, so dying there is not held against a model.
OUR_OWN_ERRANDS = (
    *(protocol.FLOAT64, protocol.ODD_SIZES, protocol.NAN_INPUT, protocol.EDGE_REFERENCE, protocol.EDGE_CALLS),
    *("findings", "clues", "evaluation"),
)
CANARY_SECONDS = 600
LOG_END_BYTES = 1_000_000  # kept of each end
OnStage = Callable[[str], None]


@dataclass(frozen=True)
class Conditions:
    """The settings that can change a cell's result."""

    limits: Limits
    threads: int
    latency_seconds: float
    tolerances: tuple[Override, ...] = ()
    edge_inputs: str = "off"


@dataclass(frozen=True)
class Finished:
    outcome: Outcome
    log: str = ""
    reads: tuple[Read, ...] = ()


def worker_key(cell: Cell) -> tuple[str, str]:
    assert cell.lock
    return cell.lock.key, f"{cell.backend.name} {import_options(cell)} {cell.target.name}"


class Lane:
    def __init__(
        self, tools: Toolbox, scratch: Path, failed_builds: dict[str, Outcome], sites: Sites, shared: SharedWork
    ) -> None:
        self.key: tuple[str, str] | None = None
        self._tools = tools
        self._scratch = scratch
        self._failed_builds = failed_builds
        self._sites = sites
        self._shared = shared
        self._relay: Relay | None = None
        self._held = contextlib.ExitStack()
        self._built_at: int | None = None
        self._worker: Worker | None = None
        self._station: Station | None = None

    def close(self) -> None:
        self.key = self._worker = self._station = None
        self._held.close()

    def run_beside(self, relay: Relay, cell: Cell, conditions: Conditions) -> Finished:
        """Its timed calls alternate with those of the relay's other cell."""
        self._relay = relay
        try:
            return self.run(cell, conditions, lambda _: None)
        finally:
            self._relay = None
            relay.leave()

    def run(self, cell: Cell, conditions: Conditions, on_stage: OnStage) -> Finished:
        if cell.target.kind == "cpu":
            return self._run(cell, conditions, on_stage, None)

        def run_canary(canary: Cell) -> tuple[Outcome, str]:
            limits = dataclasses.replace(conditions.limits, seconds=CANARY_SECONDS)
            lenient = Conditions(limits, conditions.threads, latency_seconds=0)
            finished = self._run(canary, lenient, lambda stage: on_stage(f"canary, {stage}"), None)
            return finished.outcome, finished.log

        obstacle, log = self._sites.canaries.obstacle(cell, run_canary)
        finished = self._run(cell, conditions, on_stage, obstacle)
        return dataclasses.replace(finished, log=log + finished.log)

    def _run(self, cell: Cell, conditions: Conditions, on_stage: OnStage, obstacle: Obstacle | None) -> Finished:
        assert cell.lock
        if failure := self._failed_builds.get(cell.lock.key):
            return Finished(failure)
        try:
            hardware = self._sites.hardware(cell)
        except (Unavailable, HarnessError) as problem:
            return Finished(Outcome.of_problem(problem, "install"))
        try:
            with self._working():
                worker = self._worker_for(cell, conditions.threads, on_stage)
        except (HarnessError, OSError) as error:
            return Finished(self._failed_builds.setdefault(cell.lock.key, Outcome.of_problem(error, "install")))
        shared = self._shared.folder_for(cell)
        job = protocol.Job(
            model=dataclasses.asdict(cell.model.source),
            backend=cell.backend.name,
            options=cell.options,
            threads=conditions.threads,
            latency_seconds=conditions.latency_seconds,
            timeout=conditions.limits.seconds,
            skipped_errands=_unwanted_errands(cell, conditions),
            target=dataclasses.asdict(hardware),
            obstacle=obstacle,
            probe=dataclasses.asdict(cell.probe) if cell.probe else None,
            has_partner=bool(self._relay and cell.only_timed),
            shared=str(shared) if shared else None,
            exporter_packages=exporter_packages(cell),
        )
        attempt = functools.partial(self._attempt, worker, cell, job, conditions, on_stage)
        finished, seen = attempt(alone=False)
        edge_deaths = []
        while finished.outcome.failed and (errand := seen.facts.get("errand")) in OUR_OWN_ERRANDS:
            if errand in job.skipped_errands:
                break
            if errand == protocol.EDGE_CALLS and _died_of_the_input(finished.outcome):
                name = seen.facts["edge_input"]
                edge_deaths.append(edge_finding(name, f"With {name}, the back end crashes. {finished.outcome.message}"))
            job.skipped_errands.append(errand)
            finished, seen = attempt(alone=False)
        if finished.outcome.status == "crash" and "SIGKILL" in (finished.outcome.message or ""):
            # The system may have run out of memory because of the cells beside it.
            job.has_partner = False
            finished, _ = attempt(alone=True)
        finished.outcome.findings += edge_deaths
        gave_up = set(job.skipped_errands) - set(_unwanted_errands(cell, conditions))
        finished.outcome.transient |= protocol.EDGE_CALLS in gave_up
        if conditions.edge_inputs == "mismatch":
            finished = dataclasses.replace(finished, outcome=with_edge_inputs_as_mismatches(finished.outcome))
        if finished.outcome.failed and not cell.existing and self._tools.store.was_disturbed(cell.lock, self._built_at):
            self.close()
            trouble = HarnessError("Files of the stored environment changed while the cell ran. Run it again.")
            return Finished(Outcome.of_problem(trouble, None), finished.log)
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
            python = self._held.enter_context(self._tools.store.use(cell.lock, interpreter, trial=bool(cell.purpose)))
            self._built_at = self._tools.store.built_at(cell.lock)
        on_stage("import")
        log = Path(tempfile.mkdtemp(dir=self._scratch), "imports.log")
        worker = self._held.enter_context(contextlib.closing(Worker(python, cell, threads, log)))
        if worker.was_killed_importing():  # the system may have run out of memory
            worker = self._held.enter_context(contextlib.closing(Worker(python, cell, threads, log)))
            if worker.was_killed_importing():
                raise HarnessError("The system killed the worker twice while it was importing. Lower --jobs.")
        if cell.target.elsewhere:
            station = Station(self._sites[cell.target], cell, threads, self._scratch)
            self._station = self._held.enter_context(contextlib.closing(station))
        self.key, self._worker = worker_key(cell), worker
        return worker

    def _attempt(
        self, worker: Worker, cell: Cell, job: protocol.Job, conditions: Conditions, on_stage: OnStage, alone: bool
    ) -> tuple[Finished, Observation]:
        errand_seconds = conditions.limits.seconds + 2 * conditions.latency_seconds
        with (
            self._working() as take_turn,
            tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as name,
        ):
            folder, seen = Path(name), Observation()
            if alone:
                take_turn(True)
            turns = (lambda _: None) if alone else take_turn

            def run(job: protocol.Job, folder: Path) -> Observation:
                (folder / protocol.JOB).write_text(json.dumps(dataclasses.asdict(job)), encoding="utf-8")
                write_samples(cell.model.samples, folder)
                grant = functools.partial(self._grant, turns)
                return worker.import_failure() or worker.run(folder, conditions.limits, errand_seconds, on_stage, grant)

            def search_ties(wanted: protocol.TieSearch) -> Mapping[str, OtherAnswers] | None:
                own = Path(tempfile.mkdtemp(dir=folder, prefix="ties-"))
                ending = run(dataclasses.replace(job, tie_search=dataclasses.asdict(wanted)), own).outcome
                done = ending["status"] == "searched"
                return read_other_answers(ending["inputs"], ending["answers"], own) if done else None

            try:
                seen = run(job, folder)
                if seen.outcome["status"] == "shipped":
                    self._visit(cell, job, folder, seen, on_stage, turns)
                if seen.outcome["status"] != "ran" and shutil.disk_usage(folder).free < NEARLY_FULL_BYTES:
                    raise HarnessError(f"The disk that holds {self._tools.store.root} is full. Free some space.")
                outcome = outcome_of(seen, folder, conditions.tolerances, cell.environment, search_ties)
            except (HarnessError, UsageError, OSError) as error:
                outcome = Outcome.of_problem(error, None)
                self.close()  # its unread replies would be taken for the next cell's
            logs = [path for path in (worker.log, folder / protocol.LOG) if path.exists()]
            logs += sorted(folder.glob(f"ties-*/{protocol.LOG}"))
            log = without_secrets("".join(map(_read_log, logs)))
        return Finished(outcome, log, tuple(seen.reads)), seen

    def _working(self) -> contextlib.AbstractContextManager[TakeTurn]:
        return self._relay.working() if self._relay else working(self._tools.store.root)

    def _grant(self, take_turn: TakeTurn, alone: bool, after_partner: bool) -> None:
        if after_partner and self._relay:
            take_turn(None)
            self._relay.wait()
        else:
            take_turn(alone)

    def _visit(
        self,
        cell: Cell,
        job: protocol.Job,
        folder: Path,
        seen: Observation,
        on_stage: OnStage,
        take_turn: TakeTurn,
    ) -> None:
        assert self._station
        try:
            on_stage(f"starting the runtime on {cell.target.name}")
            self._station.start()
            on_stage("waiting")
            with self._sites[cell.target].to_ourselves(take_turn):
                on_stage(f"on {cell.target.name}")
                self._station.run(cell, folder, seen, job.timeout, job.latency_seconds)
        except (Unavailable, HarnessError) as problem:
            seen.facts["outcome"] = dict(Outcome.of_problem(problem, "run"))


def _unwanted_errands(cell: Cell, conditions: Conditions) -> list[str]:
    unwanted = ["findings", "eager"] if cell.only_timed else ["findings"] if cell.probe else []
    # A trial needs edge inputs only where they can decide its status.
    if conditions.edge_inputs == "off" or cell.only_timed or (cell.probe and conditions.edge_inputs == "report"):
        unwanted.append(protocol.EDGE_CALLS)
    return unwanted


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
