"""Lays cells out by model, version and back end."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from packaging.version import InvalidVersion, Version

from torchmatrix.records import CellResult
from torchmatrix.report.wording import backend_label, stack_label, versions_label

_STACK_AXES = ("torch", "torchvision", "python")


@dataclass(frozen=True)
class Row:
    model: str
    label: str
    cells: list[CellResult | None]


@dataclass(frozen=True)
class Grid:
    columns: list[str]
    rows: list[Row]


def lay_out(cells: Sequence[CellResult], across: Literal["backend", "stack"]) -> Grid:
    """A column for each setting of a back end, or for each version. The other runs down within each model."""
    labels = [{"model": cell.model, "backend": _backend(cell), "stack": _stack(cell)} for cell in cells]
    order = {name: list(dict.fromkeys(label[name] for label in labels)) for name in ("model", "backend")}
    order["stack"] = list(dict.fromkeys(map(_stack, sorted(cells, key=stack_order))))
    places = {name: {label: place for place, label in enumerate(listed)} for name, listed in order.items()}
    down, repeats = "stack" if across == "backend" else "backend", Counter[object]()
    rows: dict[tuple[int, int, int], Row] = {}
    for cell, label in zip(cells, labels, strict=True):
        # Two entries for one torch that differ in a pin which only one has get a row each.
        repeats[spot := tuple(label.values())] += 1
        key = places["model"][cell.model], places[down][label[down]], repeats[spot]
        if key not in rows:
            rows[key] = Row(cell.model, label[down], [None] * len(order[across]))
        rows[key].cells[places[across][label[across]]] = cell
    return Grid(order[across], [rows[key] for key in sorted(rows)])


def _backend(cell: CellResult) -> str:
    pins = versions_label({name: version for name, version in cell.axes.items() if name not in _STACK_AXES})
    return ", ".join(filter(None, [backend_label(cell.backend_title, cell.options, cell.place), pins]))


def _stack(cell: CellResult) -> str:
    return stack_label({name: cell.axes[name] for name in _STACK_AXES if name in cell.axes}, cell.environment)


def stack_order(cell: CellResult) -> tuple[bool, list[Version]]:
    try:
        return False, [Version(cell.axes[name]) for name in _STACK_AXES if name in cell.axes]
    except InvalidVersion:  # `latest` or a range that named no release
        return True, []
