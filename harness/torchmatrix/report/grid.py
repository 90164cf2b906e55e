"""Lays cells out by model, version and back end."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from packaging.version import InvalidVersion, Version

from torchmatrix.records.cell import CellResult
from torchmatrix.report.cells_frame import cells_frame, stack_axes

EMPTY = -1  # in place of the position of a cell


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
    frame = cells_frame(cells).rename(columns={"backend_label": "backend", "backend": "name", "stack_label": "stack"})
    oldest_first = sorted(frame.index, key=lambda position: stack_order(cells[position]))
    order = {
        "model": frame["model"].unique().tolist(),
        "backend": frame["backend"].unique().tolist(),
        "stack": frame.loc[oldest_first, "stack"].unique().tolist(),
    }
    down = "stack" if across == "backend" else "backend"
    # Two entries for one torch that differ in a pin which only one has get a row each.
    frame["repeat"] = frame.groupby(["model", "backend", "stack"]).cumcount()
    frame["position"] = frame.index
    table = frame.pivot(index=["model", down, "repeat"], columns=across, values="position")
    table = table.reindex(columns=order[across]).fillna(EMPTY).astype(int)
    ranks = {name: {label: rank for rank, label in enumerate(labels)} for name, labels in order.items()}
    table = table.sort_index(key=lambda level: level.map(ranks[level.name]) if level.name in ranks else level)
    rows = [
        Row(model, label, [None if position == EMPTY else cells[position] for position in positions])
        for (model, label, _), *positions in table.itertuples(name=None)
    ]
    return Grid(order[across], rows)


def stack_order(cell: CellResult) -> tuple[bool, list[Version]]:
    try:
        return False, list(map(Version, stack_axes(cell).values()))
    except InvalidVersion:  # `latest` or a range that named no release
        return True, []
