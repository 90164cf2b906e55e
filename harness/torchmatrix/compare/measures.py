"""Whether a cell that works on both sides got less accurate, got larger or takes more memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from torchmatrix.judge.fault import Fault
from torchmatrix.judge.paired_drop import points_lost
from torchmatrix.records.cell import CellResult, Trial
from torchmatrix.records.changes import REGRESSIONS, Figures, Regression
from torchmatrix.records.outcome import NO_VERDICT, Outcome

MB = 1e6
LUCKY_SAMPLES = 2  # any change in rounding may tip this many, however few there are in all
BEST_INT8_DB = 50  # above that, some op was left in float, which is no loss when it ends
# The keys under `budgets:` that limit a change.
BUDGET_KEYS: dict[Regression, str] = {
    "less-accurate": "accuracy_drop",
    "larger": "size_growth_percent",
    "more-memory": "memory_growth_percent",
}


def regressions(
    before: CellResult, after: CellResult, *, unconfirmed: bool = False
) -> Iterator[tuple[Regression, Figures]]:
    """What got worse. With `unconfirmed`, that includes a growth in memory that rests on one measurement."""
    if any(cell.failed or cell.status in NO_VERDICT for cell in (before, after)):
        return
    for kind in REGRESSIONS:
        if kind == "more-memory" and (
            before.hardware != after.hardware or not (unconfirmed or after.memory_runs_mb[1:])
        ):
            continue
        figures = figures_between(kind, before, after)
        budget = after.budget.get(BUDGET_KEYS[kind])
        if figures and _is_large_enough(figures, after, math.inf if budget is None else budget):
            figures.over_budget = budget is not None and (figures.unit == "dB" or _amount(figures) > budget)
            yield kind, figures


def on_hardware_of(after: CellResult, before: CellResult) -> CellResult | None:
    """`before` with the accuracy that its versions have on the hardware of `after`, or None if that is not known.

    int8 kernels differ between CPUs: without VNNI, those of ONNX Runtime saturate.
    """
    if before.hardware == after.hardware:
        return before
    if _versions(before) == _versions(after) and before.runtime_packages == after.runtime_packages:
        return before.model_copy(update={"accuracy": after.accuracy})
    here = after.baseline_here
    if here and _versions(here) == _versions(before):
        return before.model_copy(update={"accuracy": here.accuracy})
    return None


def _versions(cell: CellResult | Trial) -> object:
    return cell.python, cell.packages


def unmeasured_budgets(cell: CellResult) -> list[str]:
    """A passing cell's budgets that have no figure, but for the size and memory of one with no artifact."""
    changing = zip(BUDGET_KEYS.values(), (cell.accuracy, cell.artifact_bytes, cell.peak_memory_mb), strict=True)
    figures = cell.budgeted | {key: figure for key, figure in changing if key in cell.budget}
    lacking = [name for name, figure in figures.items() if figure is None and cell.status == "pass"]
    has_no_artifact = cell.backend in ("eager", "inductor")
    return [name for name in lacking if not (has_no_artifact and name.startswith(("size", "memory")))]


def figures_between(kind: Regression, before: Outcome, after: Outcome) -> Figures | None:
    if kind == "larger" and before.artifact_bytes and after.artifact_bytes:
        return Figures(before=before.artifact_bytes, after=after.artifact_bytes, unit="bytes")
    if kind == "more-memory" and before.memory_runs_mb and after.memory_runs_mb:
        # An allocator may settle in either of two ways, so every run of one side must be above all of the other's.
        return Figures(before=max(before.memory_runs_mb), after=min(after.memory_runs_mb), unit="MB")
    old, new = before.accuracy, after.accuracy
    if kind != "less-accurate" or not old or not new or old.metric != new.metric:
        return None
    # A detector's samples are the images on which it finds something, so their number may change with it.
    if old.value is not None and new.value is not None and (old.samples == new.samples or new.metric == "detections"):
        return Figures(before=old.value, after=new.value, unit="score")
    if after.lossy and new.value is None and old.snr_db is not None and new.snr_db is not None:
        return Figures(before=min(old.snr_db, BEST_INT8_DB), after=new.snr_db, unit="dB")
    return None


def _amount(figures: Figures) -> float:
    """How much worse it got, in points, dB or percent."""
    if figures.unit == "score":
        return points_lost(figures.before, figures.after)
    if figures.unit == "dB":
        return figures.before - figures.after
    return 100 * (figures.after - figures.before) / figures.before if figures.before else math.inf


def _is_large_enough(figures: Figures, cell: CellResult, budget: float) -> bool:
    """Whether it reaches the least effect. A budget below that lowers its percentage or its points."""
    least, amount, growth = cell.least_effects, _amount(figures), figures.after - figures.before
    if figures.unit == "score":
        is_luck = cell.accuracy and round(amount / 100 * cell.accuracy.samples, 3) <= LUCKY_SAMPLES
        return not is_luck and amount > min(least.accuracy_points, budget)
    if figures.unit == "dB":
        return amount > least.snr_db
    if figures.unit == "bytes":
        return amount > min(least.size_percent, budget) and growth >= least.size_mb * MB
    return amount > min(least.memory_percent, budget) and growth >= least.memory_mb


@dataclass(frozen=True, kw_only=True)
class MeasureFault(Fault):
    """A regression to follow. A run shows it if its figure is nearer to the worse side's."""

    kind: Regression
    figures: Figures

    def shown_by(self, outcome: Outcome, *, renamed: bool = False) -> bool | None:
        assert self.other_side
        found = figures_between(self.kind, self.other_side, outcome)
        if not found or (outcome.failed and self.kind != "less-accurate"):
            return None
        return (found.after - self.figures.before) / (self.figures.after - self.figures.before) > 0.5
