"""Runs a cell again before its memory or its latency is held against it."""

from collections.abc import Iterable, Mapping

from torchmatrix.compare.delta import delta_of
from torchmatrix.execution.executor import Executor
from torchmatrix.plan.cells import Cell
from torchmatrix.records.cell import CellResult

_NOISY_BUDGETS = {"memory_mb", "latency_ms"}


def confirm_measures(
    executor: Executor, cells: Mapping[str, Cell], pairs: Iterable[tuple[CellResult, CellResult]]
) -> None:
    """Adds the new figures to the executor's results. A side that is not among `cells` keeps the figure that it has."""
    suspects = [
        side.id
        for before, after in pairs
        if delta_of(before, after).has("more-memory", "may-take-more-memory")
        for side in (before, after)
    ]
    suspects += [one.id for one in executor.results.values() if _NOISY_BUDGETS.intersection(one.over_budget)]
    for cell, again in executor.retry([cells[name] for name in dict.fromkeys(suspects) if name in cells]):
        first = executor.results[cell]
        if again.memory_runs_mb:
            first.memory_runs_mb = [*first.memory_runs_mb, *again.memory_runs_mb]
            first.peak_memory_mb = min(first.memory_runs_mb)
        if "latency_ms" in first.over_budget and again.latency_ms and "latency_ms" not in again.over_budget:
            first.latency_ms = again.latency_ms
            executor.forget(cell)  # or the slow timing would come back from the cache
