"""Which back ends still work for a model whose route a torch release has taken away."""

from collections import defaultdict

from torchmatrix.judge.wording import backend_label, listed
from torchmatrix.records.cell import CellResult
from torchmatrix.records.results import Results

WITHDRAWN = "no longer offers torch."  # how the worker words a function that torch has removed
_NONE_PASSES = "No other back end of this run passes there. To look for one, name others with --backend."
_NOTHING_TO_SHIP = ("eager", "inductor")


def other_routes(results: Results) -> list[str]:
    broken = {change.after for change in results.changes if change.kind == "broke" and "torch" in change.packages}
    working: defaultdict[object, dict[str, None]] = defaultdict(dict)
    for cell in results.cells:
        if cell.status == "pass" and cell.backend not in _NOTHING_TO_SHIP:
            working[cell.model, cell.packages.get("torch")][_label(cell)] = None
    models: defaultdict[tuple[str, str, tuple[str, ...]], list[str]] = defaultdict(list)
    for cell in results.cells:
        lost_its_route = cell.stage == "export" and (cell.id in broken or WITHDRAWN in (cell.message or ""))
        if cell.failed and lost_its_route and not cell.context and (torch := cell.packages.get("torch")):
            others = tuple(label for label in working[cell.model, torch] if label != _label(cell))
            models[torch, _label(cell), others].append(cell.model)
    return [
        f"With torch {torch}, {listed(names, 'model')} can no longer be exported for {lost}. "
        + (f"What passes there instead: {', '.join(others)}." if others else _NONE_PASSES)
        for (torch, lost, others), names in models.items()
    ]


def _label(cell: CellResult) -> str:
    return backend_label(cell.backend_title, cell.options, cell.place)
