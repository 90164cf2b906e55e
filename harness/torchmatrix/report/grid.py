"""Lays cells out: a row for each model and back end, a column for each version."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd
from packaging.version import InvalidVersion, Version

from torchmatrix.records import CellResult
from torchmatrix.report.wording import backend_label, versions_label

_COLUMN_AXES = ("torch", "torchvision", "python")


@dataclass(frozen=True)
class Row:
    model: str
    backend: str
    cells: list[CellResult | None]


@dataclass(frozen=True)
class Grid:
    columns: list[str]
    rows: list[Row]


def lay_out(cells: Sequence[CellResult]) -> Grid:
    if not cells:
        return Grid([], [])
    frame = pd.DataFrame(
        {"model": cell.model, "backend": _row_label(cell), "column": _column_label(cell), "cell": position}
        for position, cell in enumerate(cells)
    )
    columns = list(dict.fromkeys(_column_label(cell) for cell in sorted(cells, key=_column_order)))
    groups = frame.groupby(["model", "backend"], sort=False)
    # Two entries for one torch that differ in a pin which only one has get a row each.
    frame["repeat"] = frame.groupby(["model", "backend", "column"]).cumcount()
    frame["order"] = frame.groupby("model", sort=False).ngroup() * len(frame) + groups.ngroup()
    table = frame.pivot(index=["order", "repeat", "model", "backend"], columns="column", values="cell")
    rows = [
        Row(model, backend, [None if pd.isna(position) else cells[int(position)] for position in positions])
        for (_, _, model, backend), *positions in table[columns].sort_index().itertuples()
    ]
    return Grid(columns, rows)


def _row_label(cell: CellResult) -> str:
    pins = versions_label({name: version for name, version in cell.axes.items() if name not in _COLUMN_AXES})
    return ", ".join(filter(None, [backend_label(cell.backend_title, cell.options), pins]))


def _column_label(cell: CellResult) -> str:
    return versions_label({name: cell.axes[name] for name in _COLUMN_AXES if name in cell.axes})


def _column_order(cell: CellResult) -> tuple[bool, list[Version]]:
    try:
        return False, [Version(cell.axes[name]) for name in _COLUMN_AXES if name in cell.axes]
    except InvalidVersion:  # `latest` or a range that named no release
        return True, []
