"""What a worker is asked to do for a cell."""

import os
import sys
from pathlib import Path

from torchmatrix.core.files import digest, shown
from torchmatrix.core.packages import split_axes
from torchmatrix.environments.store.store import store_root
from torchmatrix.execution.conditions import Conditions
from torchmatrix.execution.pipeline.given_data import DecodedData
from torchmatrix.modelfiles.local_projects import projects_in
from torchmatrix.plan.cells import Cell
from torchmatrix.plan.work import Experiment, TimingRound
from torchmatrix.records.outcome import MetricName
from torchmatrix.worker import protocol
from torchmatrix.worker.protocol.messages import Hardware, Job


def job_for(cell: Cell, conditions: Conditions, target: Hardware, shared: Path | None, decoded: DecodedData) -> Job:
    skipped, dataset, source = _unwanted_steps(cell, conditions), cell.model.dataset, cell.model.source
    wants_data = dataset and protocol.DATA_SET not in skipped
    return Job(
        model=source,
        backend=cell.backend.name,
        options=cell.options,
        threads=conditions.threads,
        latency_seconds=conditions.latency_seconds,
        timeout=conditions.limits.seconds,
        skipped_steps=skipped,
        target=target,
        probe=cell.probe,
        shared=str(shared) if shared else None,
        versions=split_axes(cell.versions)[0],
        ships=cell.ships,
        data=decoded.of(dataset, conditions.dataset_samples) if dataset and wants_data else None,
        data_samples=conditions.dataset_samples,
        metric=metric_for(cell),
        generation_steps=conditions.generation_steps,
        cpus=sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else [],
        spare_samples=list(map(shown, spare_samples(cell))),
        projects={} if source.kind == "artifact" else projects_in(tuple(source.import_paths)),
        export_lock=str(store_root() / "locks" / f"export-{digest(source.working_folder or Path.cwd())}"),
    )


def metric_for(cell: Cell) -> MetricName | None:
    """No metric reads the outputs of layers."""
    return "snr" if cell.probe and cell.probe.taps else cell.model.metric


def spare_samples(cell: Cell) -> tuple[Path, ...]:
    return cell.model.spare_samples if cell.options.get("precision") in protocol.LOSSY else ()


def _unwanted_steps(cell: Cell, conditions: Conditions) -> list[str]:
    is_packed_for_rounds = isinstance(cell.work, TimingRound) and cell.work.keeps_artifact and cell.backend.runtime
    skipped = [] if conditions.memory_runs or is_packed_for_rounds else [protocol.PACKING]
    if cell.probe and cell.probe.part:  # the failure that is being located is the plain build's
        skipped.append(protocol.OPTIMIZING)
    is_recorded = cell.probe and (cell.probe.record or cell.probe.replay)
    for step, amount in (
        (protocol.DATA_SET, conditions.dataset_samples),
        (protocol.GENERATION, conditions.generation_steps),
    ):
        if isinstance(cell.work, TimingRound) or is_recorded or not amount:
            skipped.append(step)
    if isinstance(cell.work, TimingRound):
        return [*skipped, protocol.FINDINGS, protocol.EAGER_TIMING, protocol.EDGE_CALLS]
    if isinstance(cell.work, Experiment):
        skipped.append(protocol.FINDINGS)
    # An experiment needs edge inputs only where they can decide its status.
    wanted = ("mismatch",) if isinstance(cell.work, Experiment) else ("mismatch", "report")
    return skipped if conditions.edge_inputs in wanted else [*skipped, protocol.EDGE_CALLS]
