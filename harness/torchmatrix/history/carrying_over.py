"""What a new baseline keeps of the old one."""

import itertools
from collections.abc import Iterator, Mapping

from torchmatrix.compare.baseline import Asked, Comparison, stored_id
from torchmatrix.records.cell import CellResult
from torchmatrix.records.changes import Change
from torchmatrix.records.results import Results


def carry_over(old: Results, new: Results) -> tuple[int, int]:
    """Adds to `new`. Returns how many cells it kept since they were not selected, and how many left the matrix."""
    comparison = Comparison(old, map(Asked.of, new.cells))
    kept = {one.id: one for one in comparison.not_selected(new)}
    replaced = {name: one for name, one in comparison.counterparts.items() if one.id not in kept}
    new.cells = [_unless_in_error(cell, replaced.get(cell.id)) for cell in new.cells]
    new_ids = {stored_id(one.id): name for name, one in replaced.items()}
    taken = {cell.id for cell in new.cells}
    for one in kept.values():
        name = new_ids[stored_id(one.id)] = _free_id(stored_id(one.id), taken)
        taken.add(name)
        new.cells.append(one.model_copy(update={"id": name}))
    new.changes += list(_accepted_changes(old, new, new_ids, set(map(stored_id, kept))))
    if len({cell.machine for cell in new.cells}) > 1:
        new.cells = [cell.model_copy(update={"beside_other_machines": True}) for cell in new.cells]
    return len(kept), sum(one.id not in kept for one in comparison.unmatched)


def _unless_in_error(cell: CellResult, earlier: CellResult | None) -> CellResult:
    """Our own trouble must not wipe out what was known of a cell."""
    return earlier.model_copy(update={"id": cell.id}) if earlier and cell.status == "error" else cell


def _free_id(name: str, taken: set[str]) -> str:
    """The same cell has the same id on every machine."""
    numbered = (f"{name}-{number}" for number in itertools.count(2))
    return next(one for one in itertools.chain([name], numbered) if one not in taken)


def _accepted_changes(old: Results, new: Results, new_ids: Mapping[str, str], kept: set[str]) -> Iterator[Change]:
    """Slowdowns and growth between two versions, which a run without both of them could not see again."""
    seen = {(change.kind, change.before, change.after) for change in new.changes}
    for change in old.changes:
        before, after = new_ids.get(change.before), new_ids.get(change.after)
        if before and after and kept & {change.before, change.after} and (change.kind, before, after) not in seen:
            ends = {"before": before, "after": after}
            yield change.model_copy(update={**ends, "speed": change.speed and change.speed.model_copy(update=ends)})
