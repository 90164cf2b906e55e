"""One try at a cell: from its job, through the workers that it takes, to its outcome."""

import dataclasses
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from torchmatrix.core.credentials import without_secrets
from torchmatrix.core.errors import HarnessError, Unavailable
from torchmatrix.core.timing_lock import Hold, SetHold
from torchmatrix.execution.conditions import Conditions
from torchmatrix.execution.pipeline.cuda_aborts import unless_a_library_is_missing
from torchmatrix.execution.pipeline.evidence_files import read_other_answers
from torchmatrix.execution.pipeline.memory_runs import measure_memory
from torchmatrix.execution.pipeline.outcomes import Judging, outcome_of, outcome_of_round
from torchmatrix.execution.pipeline.requests import metric_for, spare_samples
from torchmatrix.execution.shipments import KeptShipment
from torchmatrix.execution.supervise.other_runtime import run_on_runtime
from torchmatrix.execution.supervise.slot_workers import SlotWorkers
from torchmatrix.execution.supervise.worker import Worker
from torchmatrix.judge.accuracy.metrics import UnfitData
from torchmatrix.judge.evidence import OtherAnswers
from torchmatrix.modelfiles.sample_files import write_samples
from torchmatrix.plan.cells import Cell
from torchmatrix.plan.work import TimingRound
from torchmatrix.records.outcome import Outcome
from torchmatrix.targets.observation import Observation
from torchmatrix.worker import protocol
from torchmatrix.worker.protocol.messages import Job, Ran, Searched, Shipped, Stop, TieSearch, TurnWanted, encode

LOG_END_BYTES = 1_000_000  # kept of each end
FOLLOW_UP = "follow-up-"  # begins the folder of a further job for the same cell
OnStage = Callable[[str], None]


@dataclass
class Attempt:
    cell: Cell
    job: Job
    conditions: Conditions
    folder: Path
    start: Worker | KeptShipment  # the worker that it begins in, or an export that was made before
    workers: SlotWorkers
    on_stage: OnStage
    set_hold: SetHold
    grant_turn: Callable[[TurnWanted], None]
    seen: Observation = field(default_factory=Observation)
    exported_ns: int = field(default_factory=time.time_ns)  # when its export began, which may be for another cell

    def run(self, store: Path) -> Outcome:
        cell, job, folder = self.cell, self.job, self.folder
        if isinstance(self.start, KeptShipment):
            self.seen = self.start.unpack(folder)
        elif earlier := self.workers.last_export.take(cell, job, folder):
            self.seen, self.exported_ns = earlier
        else:
            self.seen = self._run_job(job, folder)
            self.workers.last_export.leave(cell, job, folder, self.seen, self.exported_ns)
        if isinstance(self.seen.ending, Shipped):
            self.seen.packed = self.seen.ending.files
            self._run_shipment(folder, self.seen)
        if not self.seen.ran and shutil.disk_usage(folder).free < protocol.NEARLY_FULL_BYTES:
            raise HarnessError(f"The disk that holds {store} is full. Free some space.")
        ending, on_gpu = self.seen.ending, cell.target.device == "cuda" or cell.backend.needs_gpu
        if on_gpu and isinstance(ending, Stop) and ending.status == "crash":
            self.seen.ending = unless_a_library_is_missing(ending, self.log())
        if job.has_partner and isinstance(self.seen.ending, Ran):
            return outcome_of_round(self.seen, self.seen.ending)
        if not job.has_partner:
            self.set_hold(Hold.SHARED)  # it may have ended while it was being timed
        outcome = outcome_of(self.seen, folder, cell.environment, self._judging())
        if self.seen.packed and outcome.execution == "native" and outcome.status in ("pass", "unverified"):
            runs = self.conditions.memory_runs
            outcome.memory_runs_mb = measure_memory(self.seen.packed, folder, runs, self._run_shipment)
            outcome.peak_memory_mb = min(outcome.memory_runs_mb, default=None)
        return outcome

    def log(self) -> str:
        imports = [self.start.log] if isinstance(self.start, Worker) else []
        logs = [path for path in (*imports, self.folder / protocol.LOG) if path.exists()]
        logs += sorted(self.folder.glob(f"{FOLLOW_UP}*/{protocol.LOG}"))
        return without_secrets("".join(map(_read_log, logs)))

    def _judging(self) -> Judging:
        return Judging(
            overrides=self.conditions.tolerances,
            allowed=self.conditions.allowed,
            metric=metric_for(self.cell),
            is_only_timed=isinstance(self.cell.work, TimingRound),
            search_ties=self._search_ties,
            score_outputs=self._score_outputs,
        )

    def _run_in(self, worker: Worker, folder: Path, so_far: Observation | None = None) -> Observation:
        limits = self.conditions.limits
        extra_step_seconds = limits.seconds + 2 * self.conditions.latency_seconds
        return worker.run(folder, limits, extra_step_seconds, self.on_stage, self.grant_turn, so_far)

    def _run_job(self, job: Job, folder: Path) -> Observation:
        (folder / protocol.JOB).write_text(encode(job), encoding="utf-8")
        write_samples(self.cell.model.samples + spare_samples(self.cell), folder)
        assert isinstance(self.start, Worker)
        return self.start.import_failure() or self._run_in(self.start, folder)

    def _run_shipment(self, folder: Path, seen: Observation) -> None:
        if not self.cell.target.elsewhere:
            run_on_runtime(
                self.workers.runtime_alone(self.cell, self.job.threads), self.job, folder, seen, self._run_in
            )
            return
        assert self.workers.remote_runtime
        try:
            self.workers.remote_runtime.run(self.cell, self.job, folder, seen, self.on_stage, self.set_hold)
        except (Unavailable, HarnessError) as problem:
            outcome = Outcome.of_problem(problem, "run")
            seen.ending = Stop(outcome.status, outcome.stage, outcome.message or "", transient=outcome.transient)

    def _search_ties(self, wanted: TieSearch) -> Mapping[str, OtherAnswers] | None:
        if self.cell.model.is_artifact:  # a recording cannot be asked
            return {}
        own = Path(tempfile.mkdtemp(dir=self.folder, prefix=FOLLOW_UP))
        ending = self._run_job(dataclasses.replace(self.job, tie_search=wanted), own).ending
        return read_other_answers(ending, own, self.seen) if isinstance(ending, Searched) else None

    def _score_outputs(self) -> None:
        own = Path(tempfile.mkdtemp(dir=self.folder, prefix=FOLLOW_UP))
        if self.seen.compared_outputs is not None:
            (own / protocol.MATCHED).write_text(encode(self.seen.matched), encoding="utf-8")
        scoring = self._run_job(dataclasses.replace(self.job, scores_outputs=str(self.folder), probe=None), own)
        self.seen.reads += [read for read in scoring.reads if not read[1].startswith(str(self.folder))]  # of metric()
        ending = scoring.ending
        if isinstance(ending, Stop) and ending.bad_model_file:
            raise UnfitData(ending.message)
        if isinstance(ending, Stop):
            raise HarnessError(f"The model could not be loaded again for its metric(). {ending.message}")


def _read_log(path: Path) -> str:
    with path.open("rb") as file:
        head, cut = file.read(LOG_END_BYTES), path.stat().st_size - 2 * LOG_END_BYTES
        if cut > 0:  # between lines, so that no secret is cut in two and missed
            file.seek(cut, os.SEEK_CUR)
            file.readline(LOG_END_BYTES)
            head = head.rpartition(b"\n")[0] + f"\n[about {cut:,} bytes are left out]\n".encode()
        return (head + file.read()).decode(errors="replace")
