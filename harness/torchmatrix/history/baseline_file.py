"""The accepted run."""

from pathlib import Path

from torchmatrix.analysis.baseline import Asked, Comparison
from torchmatrix.core.errors import UsageError
from torchmatrix.core.files import write_atomically
from torchmatrix.core.own_files import check_replaceable
from torchmatrix.core.records import BASELINE, CellResult, Results
from torchmatrix.core.stored import read_record
from torchmatrix.history.ownership import other_baselines
from torchmatrix.history.run_folder import read_results

NAME = "baseline.json"


def find_baseline(named: Path | None, history: Path | None) -> Results | None:
    """One that cannot be read is an error: without it, lost coverage would pass."""
    if named:
        accepted = named / NAME
        return read_results(accepted if accepted.is_file() else named)
    if history and (history / NAME).exists():
        return read_record(Results, history / NAME, "Accept a run again, or remove that file.")
    return None


def note_on_others(history: Path, own: Path) -> list[str]:
    """A matrix file that was renamed counts as another matrix, and must not lose its baseline unnoticed."""
    others = ", ".join(map(str, other_baselines(history, own, NAME)))
    said = f"This matrix has no baseline yet, so it was compared with none. {history} has one for {others}."
    return [said] if others else []


def accept(run: Results, history: Path) -> tuple[Results, int]:
    """The new baseline, and how many cells of the old one it has no counterpart for."""
    if refusal := why_not_acceptable(run):
        raise UsageError(f"That run cannot be the baseline: {refusal}")
    check_replaceable(history / NAME, "results", "Name another folder with --history, or move that file.")
    cells, dropped = [cell for cell in run.cells if not cell.context], 0
    try:
        earlier = find_baseline(None, history)
    except UsageError:  # it is about to be replaced
        earlier = None
    if earlier:
        comparison = Comparison(earlier, map(Asked.of, cells))
        cells = [_unless_in_error(cell, comparison.counterparts.get(cell.id)) for cell in cells]
        dropped = len(comparison.unmatched)
    measured = [change for change in run.changes if (change.speed or change.figures) and change.axis != BASELINE]
    kept = {"cells": cells, "changes": measured}
    baseline = run.model_copy(update={**kept, "baseline": None, "history": {}, "diagnoses": [], "speed_checks": []})
    baseline.decision = None  # it was made against the baseline before
    write_atomically(history / NAME, baseline.model_dump_json(indent=1), durable=True)
    return baseline, dropped


def _unless_in_error(cell: CellResult, earlier: CellResult | None) -> CellResult:
    """Our own trouble must not wipe out what was known of a cell."""
    return earlier.model_copy(update={"id": cell.id}) if earlier and cell.status == "error" else cell


def why_not_acceptable(run: Results) -> str | None:
    if run.interrupted:
        return "it stopped early. Let a run finish."
    if run.missing:
        return f"it lacks {', '.join(run.missing)}. Merge all its parts with `torchmatrix report`."
    if run.is_a_shard:
        return "it is one shard. Merge all of them with `torchmatrix report`, and accept that."
    if not run.is_a_plain_run:
        return "it is an upgrade, a bisection or a supported range. Accept the folder of a `run`."
    if run.misused:
        return f"{run.misused[0].model} is wrongly named or written. Fix that, and run again."
    if not any(cell.status not in ("error", "unavailable") for cell in run.cells):
        return "none of its cells ran."
    return None
