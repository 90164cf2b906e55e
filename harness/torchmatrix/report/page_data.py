"""What the page's script needs to filter, compare and chart. It judges nothing itself."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from markupsafe import Markup
from packaging.version import Version

from torchmatrix.analysis import wording
from torchmatrix.analysis.changes import kind_of
from torchmatrix.analysis.signatures import headline
from torchmatrix.core.records import CellResult, Results
from torchmatrix.report.working import requirements


def page_data(results: Results) -> dict[str, Any]:
    changes: dict[str, list[str]] = {}
    regressed: dict[str, dict[str, str]] = {}  # the worst kind, by the cell's id and that of the one before it
    for change in results.changes:
        if change.figures:
            regressed.setdefault(change.after, {}).setdefault(change.before, change.kind)
        changes.setdefault(change.after, []).append(change.kind)
    examples = {_shape(cell): cell for cell in results.cells}
    lines, stacks, cells = dict[object, int](), dict[str, int](), {}
    for cell in results.by_id.values():
        latency, kinds = cell.latency_ms, changes.get(cell.id, [])
        listed = requirements(cell.packages, cell.python_version) if cell.packages else ""
        cells[cell.id] = {
            "model": cell.model,
            "backend": wording.backend_label(cell.backend_title, cell.options, cell.place),
            "line": lines.setdefault(cell.line, len(lines)),
            "versions": _versions(cell),
            "status": cell.status,
            "failed": cell.failed,
            "changed": bool(kinds),
            "regressions": regressed.get(cell.id, {}),
            "shape": _shape(cell),
            "cause": cause_of(cell),
            "words": " ".join([cell.backend, *kinds, *wording.marks(cell), headline(cell.message or "")]),
            "ms": latency and [float(f"{ms:.4g}") for ms in (latency.p10, latency.median, latency.p95)],
            "timedOn": f"{cell.hardware} {cell.route}",
            "stack": stacks.setdefault(listed, len(stacks)),
        }
    return {
        "cells": cells,
        "stacks": list(stacks),
        "axes": _axes(results.cells),
        "kinds": {a: {b: _kind(before, after) for b, after in examples.items()} for a, before in examples.items()},
        "symbols": {status: symbol for status, (symbol, _) in wording.STATUSES.items()},
    }


def cause_of(cell: CellResult) -> str | None:
    """A mismatch's signature says too little to hold for another model."""
    return f"{cell.signature}-{cell.model}" if cell.status == "mismatch" else cell.signature


def as_script(data: object) -> Markup:
    """JSON that cannot end the element which holds it."""
    text = json.dumps(data, separators=(",", ":"), ensure_ascii=False)
    return Markup(text.replace("<", "\\u003c"))


def _shape(cell: CellResult) -> str:
    """All but the signature that the kind of a change depends on."""
    return f"{cell.status} {cell.stage} {bool(cell.execution)}"


def _kind(before: CellResult, after: CellResult) -> str | None:
    """If their signatures differ."""
    return kind_of(before.model_copy(update={"signature": ""}), after)


def _versions(cell: CellResult) -> dict[str, str]:
    """torchvision moves with torch, so the two are one axis."""
    together: dict[str, str] = {name: cell.axes[name] for name in ("torch", "torchvision") if name in cell.axes}
    others = {name: f"{name} {version}" for name, version in cell.axes.items() if name not in together}
    return {"torch": wording.stack_label(together, cell.origin).strip() or "no torch", **others}


def _axes(cells: Iterable[CellResult]) -> dict[str, Sequence[str]]:
    """Those with a choice, oldest first."""
    places: dict[str, dict[str, list[Version]]] = {}
    for cell in cells:
        for axis, label in _versions(cell).items() if cell.packages else ():
            if label not in places.setdefault(axis, {}):
                names = ("torch", "torchvision") if axis == "torch" else (axis,)
                places[axis][label] = [Version(cell.axes[name]) for name in names if name in cell.axes]
    return {axis: sorted(labels, key=labels.__getitem__) for axis, labels in places.items() if len(labels) > 1}
