"""What broke, was fixed or fails differently between neighbouring versions."""

from collections.abc import Iterable, Mapping, Sequence

from torchmatrix.analysis.fault import stops_short
from torchmatrix.analysis.neighbours import neighbours
from torchmatrix.records import NO_VERDICT, CellResult, Change, ChangeKind, Differences

WORST_FIRST: tuple[ChangeKind, ...] = ("broke", "changed", "fixed")


def find_changes(cells: Sequence[CellResult]) -> list[Change]:
    """Cells without a verdict are stepped over, so they neither make a change nor hide one."""
    judged = [cell for cell in cells if cell.status not in NO_VERDICT]
    return changes_between(neighbours(judged))


def changes_between(pairs: Iterable[tuple[CellResult, CellResult, str]]) -> list[Change]:
    changes = [
        Change(kind=kind, before=before.id, after=after.id, axis=axis, packages=differences(_all(before), _all(after)))
        for before, after, axis in pairs
        if before.status not in NO_VERDICT and after.status not in NO_VERDICT and (kind := _kind(before, after))
    ]
    return sorted(changes, key=lambda change: WORST_FIRST.index(change.kind))


def differences(old: Mapping[str, str | None], new: Mapping[str, str | None]) -> Differences:
    names = sorted(old.keys() | new.keys())
    return {name: (old.get(name), new.get(name)) for name in names if old.get(name) != new.get(name)}


def _kind(before: CellResult, after: CellResult) -> ChangeKind | None:
    if before.failed and after.failed:
        return "changed" if before.signature != after.signature else None
    if stops_short(before, after) or stops_short(after, before):
        return None
    if after.failed:
        return "broke"
    return "fixed" if before.failed and after.status != "unverified" else None


def _all(cell: CellResult) -> dict[str, str | None]:
    return {**cell.packages, "python": cell.python, "route": cell.route}
