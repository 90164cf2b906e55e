"""Lays cells out by model, version and back end."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import pandas as pd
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
    if not cells:
        return Grid([], [])
    frame = pd.DataFrame({"model": c.model, "backend": _backend(c), "stack": _stack(c)} for c in cells)
    frame["cell"] = frame.index
    order = {name: list(dict.fromkeys(frame[name])) for name in ("model", "backend")}
    order["stack"] = list(dict.fromkeys(map(_stack, sorted(cells, key=_stack_order))))
    down = "stack" if across == "backend" else "backend"
    # Two entries for one torch that differ in a pin which only one has get a row each.
    frame["repeat"] = frame.groupby(["model", "backend", "stack"]).cumcount()
    for name in ("model", down):
        frame[name] = frame[name].map({label: place for place, label in enumerate(order[name])})
    table = frame.pivot(index=["model", down, "repeat"], columns=across, values="cell")
    rows = [
        Row(order["model"][model], order[down][label], [None if pd.isna(at) else cells[int(at)] for at in positions])
        for (model, label, _), *positions in table[order[across]].sort_index().itertuples()
    ]
    return Grid(order[across], rows)


def _backend(cell: CellResult) -> str:
    pins = versions_label({name: version for name, version in cell.axes.items() if name not in _STACK_AXES})
    return ", ".join(filter(None, [backend_label(cell.backend_title, cell.options, cell.place), pins]))


def _stack(cell: CellResult) -> str:
    return stack_label({name: cell.axes[name] for name in _STACK_AXES if name in cell.axes}, cell.environment)


def _stack_order(cell: CellResult) -> tuple[bool, list[Version]]:
    try:
        return False, [Version(cell.axes[name]) for name in _STACK_AXES if name in cell.axes]
    except InvalidVersion:  # `latest` or a range that named no release
        return True, []
