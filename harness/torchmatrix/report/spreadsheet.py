"""One row a cell, as CSV."""

import csv
import io
from collections import defaultdict

from torchmatrix.errors import printable
from torchmatrix.records import CellResult, Results
from torchmatrix.report.wording import versions_label

_AS_THEY_ARE = ("route", "status", "stage", "message", "signature", "execution", "max_abs_error", "expected")
_FLAGS = ("unexpected", "known", "flaky", "context", "cached")
_LATENCIES = ("median", "p10", "p95", "first_call")
COLUMNS = (
    *("id", "model", "backend", "options", "target", "machine", "torch", "python", "versions"),
    *(*_AS_THEY_ARE, *(f"{name}_ms" for name in _LATENCIES), "changes", *_FLAGS),
)


def render_csv(results: Results) -> str:
    changes: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for change in results.changes:
        changes[change.after][change.kind] = None
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(COLUMNS)
    writer.writerows(map(_as_text, _row(cell, " ".join(changes[cell.id]))) for cell in results.cells)
    return text.getvalue()


def _row(cell: CellResult, changes: str) -> list[object]:
    options = " ".join(f"{name}={value}" for name, value in cell.options.items())
    return [
        *(cell.id, cell.model, cell.backend, options, cell.target, cell.machine),
        # Python in full, since a spreadsheet would read 3.10 as 3.1.
        *(cell.axes.get("torch"), cell.python_version, versions_label(cell.axes)),
        *(getattr(cell, name) for name in _AS_THEY_ARE),
        *(cell.latency_ms and getattr(cell.latency_ms, name) for name in _LATENCIES),
        changes,
        *(str(getattr(cell, name)).lower() for name in _FLAGS),
    ]


def _as_text(value: object) -> object:
    """A spreadsheet would take some beginnings for a formula."""
    if not isinstance(value, str):
        return value
    return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + printable(value)
