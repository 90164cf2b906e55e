"""The accepted run."""

from dataclasses import dataclass
from pathlib import Path

from torchmatrix.core.errors import UsageError
from torchmatrix.core.files import write_atomically
from torchmatrix.core.own_files import check_replaceable
from torchmatrix.history.carrying_over import carry_over
from torchmatrix.history.folder_lock import hold_folder
from torchmatrix.history.ownership import other_baselines
from torchmatrix.history.replaced_baselines import FOLDER, history_with, keep_replaced
from torchmatrix.history.run_folder import read_results
from torchmatrix.records.changes import BASELINE
from torchmatrix.records.results import Results
from torchmatrix.records.stored import read_run, run_as_json

NAME = "baseline.json"


@dataclass(frozen=True)
class NewBaseline:
    results: Results
    history: Path
    replaced: Path | None  # where the old one is now
    not_selected: int = 0  # cells that it has from the old one
    dropped: int = 0  # cells of the old one that left the matrix


def find_baseline(named: Path | None, history: Path | None) -> Results | None:
    """One that cannot be read is an error: without it, lost coverage would pass."""
    if named:
        accepted = named / NAME
        return read_results(accepted if accepted.is_file() else named)
    if history and (history / NAME).exists():
        return read_run(history / NAME, "Accept a run again, or remove that file.")
    return None


def note_on_others(history: Path, own: Path) -> list[str]:
    """A matrix file that was renamed counts as another matrix, and must not lose its baseline unnoticed."""
    others = ", ".join(map(str, other_baselines(history, own, NAME)))
    said = f"This matrix has no baseline yet, so it was compared with none. {history} has one for {others}."
    return [said] if others else []


def accept(run: Results, history: Path) -> NewBaseline:
    """The run's cells replace their counterparts. The old cells that it did not select stay."""
    check_acceptable(run)
    _hold(history)
    cells = [cell for cell in run.cells if not cell.context]
    changes = [change for change in run.changes if (change.speed or change.figures) and change.axis != BASELINE]
    kept = {"cells": cells, "changes": changes}
    baseline = run.model_copy(update={**kept, "baseline": None, "history": {}, "diagnoses": [], "speed_checks": []})
    baseline.decision = None  # it was made against the baseline before
    try:
        earlier = find_baseline(None, history)
    except UsageError:  # it is about to be replaced
        earlier = None
    not_selected, dropped = carry_over(earlier, baseline) if earlier else (0, 0)
    return NewBaseline(baseline, history, _write(run_as_json(baseline), history), not_selected, dropped)


def restore(file: Path) -> NewBaseline:
    """Makes a replaced baseline the current one again, exactly as it was."""
    remedy = f"Name a file in the folder `{FOLDER}` of a history, as `accept` printed it."
    baseline = read_run(file, remedy)
    if not (history := history_with(file)):
        raise UsageError(f"{file} is not a replaced baseline. {remedy}")
    _hold(history)
    return NewBaseline(baseline, history, _write(file.read_text(encoding="utf-8"), history))


def _hold(history: Path) -> None:
    """Of two commands that both build on the old baseline, one would undo the other."""
    check_replaceable(history / NAME, "results", "Name another folder with --history, or move that file.")
    hold_folder(history, "Name another folder with --history")


def _write(text: str, history: Path) -> Path | None:
    """Returns where the old baseline is now, if it was another."""
    path = history / NAME
    old = path.read_text(encoding="utf-8", errors="replace") if path.exists() else text
    replaced = keep_replaced(old, history) if old != text else None
    write_atomically(path, text, durable=True)
    return replaced


def check_acceptable(run: Results) -> None:
    if refusal := why_not_acceptable(run):
        raise UsageError(f"That run cannot be the baseline: {refusal}")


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
