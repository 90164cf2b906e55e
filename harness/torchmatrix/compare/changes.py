"""The changes in results.json: what is notable about each pair of cells, and which packages differ."""

from collections.abc import Iterable, Mapping, Sequence
from typing import cast, get_args

from torchmatrix.compare.delta import delta_of
from torchmatrix.compare.neighbours import neighbours
from torchmatrix.compare.policy import POLICIES
from torchmatrix.core.packages import is_runtime_axis, runtime_axis
from torchmatrix.records.cell import CellResult
from torchmatrix.records.changes import Change, ChangeKind, Differences
from torchmatrix.records.outcome import NO_VERDICT


def find_changes(cells: Sequence[CellResult]) -> list[Change]:
    changes, by_id = changes_between(judged_neighbours(cells)), {cell.id: cell for cell in cells}
    for change in changes:
        change.accepted = by_id[change.before if change.kind == "fixed" else change.after].known
    return changes


def judged_neighbours(cells: Sequence[CellResult]) -> list[tuple[CellResult, CellResult, str]]:
    """Cells without a verdict are stepped over, so they neither make a change nor hide one."""
    return list(neighbours([cell for cell in cells if cell.status not in NO_VERDICT]))


def changes_between(pairs: Iterable[tuple[CellResult, CellResult, str]]) -> list[Change]:
    """The facts that the page names as a change. Those that only limit the comparison are none."""
    changes = []
    for before, after, axis in pairs:
        for fact in delta_of(before, after).facts:
            if (kind := POLICIES[fact.kind].on_the_page) in get_args(ChangeKind):
                details = {"fact": fact.kind if fact.kind != kind else None, "names": list(fact.names)}
                change = change_of(cast(ChangeKind, kind), before, after, axis)
                changes.append(change.model_copy(update={**details, "figures": fact.figures}))
    return worst_first(changes)


def change_of(kind: ChangeKind, before: CellResult, after: CellResult, axis: str) -> Change:
    packages, edited = packages_between(before, after), edited_files(before, after)
    return Change(kind=kind, before=before.id, after=after.id, axis=axis, packages=packages, edited=edited)


def packages_between(before: CellResult, after: CellResult) -> Differences:
    packages = differences(stack_of(before), stack_of(after))
    packages = with_other_files(packages, before.packages, before.private_files, after.private_files)
    if any(map(is_runtime_axis, {*before.axes, *after.axes})):
        runtime = differences(before.runtime_packages, after.runtime_packages)
        packages |= {runtime_axis(name) if name in packages else name: pair for name, pair in runtime.items()}
    if before.python == after.python and before.python_version != after.python_version:
        packages["python"] = before.python_version, after.python_version
    return packages


def edited_files(before: CellResult, after: CellResult) -> list[str]:
    """Among those that both used, since a cell that stops early imports less."""
    return [name for name, mark in after.model_files.items() if before.model_files.get(name, mark) != mark]


def worst_first(changes: Iterable[Change]) -> list[Change]:
    return sorted(changes, key=lambda change: get_args(ChangeKind).index(change.kind))


def differences(old: Mapping[str, str | None], new: Mapping[str, str | None]) -> Differences:
    names = sorted(old.keys() | new.keys())
    return {name: (old.get(name), new.get(name)) for name in names if old.get(name) != new.get(name)}


def with_other_files(
    found: Differences, versions: Mapping[str, str], old: Mapping[str, str] | None, new: Mapping[str, str] | None
) -> Differences:
    """Adds the packages whose version stays while their file changes. None is for files that are not known."""
    files = differences(old, new) if old is not None and new is not None else {}

    def label(name: str, file: str | None) -> str:
        return f"{versions[name]} ({f'file {file}' if file else 'public'})"

    return found | {n: (label(n, one), label(n, other)) for n, (one, other) in files.items() if n not in found}


def stack_of(cell: CellResult) -> dict[str, str | None]:
    return {**cell.packages, "python": cell.python, "route": cell.route}
