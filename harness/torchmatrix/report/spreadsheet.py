"""One row a cell, as CSV."""

from torchmatrix.core.escaping import printable
from torchmatrix.records.results import Results
from torchmatrix.report.cells_frame import FLAGS, cells_frame

COLUMNS = (
    *("id", "model", "backend", "options", "target", "machine", "torch", "python", "versions"),
    *("route", "status", "stage", "message", "signature", "execution", "max_abs_error", "expected"),
    *("median_ms", "p10_ms", "p95_ms", "first_call_ms", "changes", *FLAGS),
    *("metric", "accuracy", "eager_accuracy", "snr_db", "artifact_bytes", "peak_memory_mb", "delegated_share"),
)


def render_csv(results: Results) -> str:
    frame = cells_frame(results.cells, results.changes, COLUMNS)
    return frame.map(_as_text).to_csv(index=False, lineterminator="\r\n")


def _as_text(value: object) -> object:
    if isinstance(value, bool):
        return "true" if value else "false"
    if not isinstance(value, str):
        return value
    is_read_as_a_formula = value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{printable(value)}" if is_read_as_a_formula else printable(value)
