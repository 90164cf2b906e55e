"""Which result stands, where one cell was run twice."""

from torchmatrix.records.cell import CellResult, Trial
from torchmatrix.records.outcome import NO_VERDICT


def overruling(first: CellResult, retry: CellResult, first_attempt: Trial) -> CellResult | None:
    """The retry in the place of a failure, marked as flaky, if it has a verdict and that is another."""
    if retry.status in NO_VERDICT or retry.signature == first.signature:
        return None
    return retry.model_copy(update={"id": first.id, "flaky": True, "other_attempt": first_attempt})


def take_better_measures(first: CellResult, again: CellResult) -> None:
    """Gives `first` the lowest memory of both runs, and the second timing if only that is within its budget."""
    if again.memory_runs_mb:
        first.memory_runs_mb = [*first.memory_runs_mb, *again.memory_runs_mb]
        first.peak_memory_mb = min(first.memory_runs_mb)
    if "latency_ms" in first.over_budget and again.latency_ms and "latency_ms" not in again.over_budget:
        first.latency_ms = again.latency_ms


def to_accept(cell: CellResult, earlier: CellResult | None) -> CellResult:
    """The result for a new baseline. Our own trouble must not wipe out what was known of a cell."""
    return earlier.model_copy(update={"id": cell.id}) if earlier and cell.status == "error" else cell
