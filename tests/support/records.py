"""Hand-made results, for the code that only reads them."""

from datetime import UTC, datetime, timedelta

from torchmatrix.compare.changes import find_changes
from torchmatrix.judge.signatures import signature
from torchmatrix.judge.status import STATUS_FOR
from torchmatrix.records.cell import CellResult
from torchmatrix.records.outcome import FAILURES, Latency
from torchmatrix.records.results import Results
from torchmatrix.worker.protocol.messages import Reason


def usual_reason(status):
    if status == "error":  # a bad model file has that status too, and another exit code
        return Reason.OWN_TROUBLE
    return next((reason for reason, given in STATUS_FOR.items() if given == status), None)


def cell(torch, status="pass", message=None, pins=None, **fields):
    axes = {"torch": torch, **(pins or {})}
    failed = status in FAILURES
    defaults = {
        "id": "-".join([fields.get("model", "net"), *axes.values()]),
        "model": "net",
        "backend": "coreml",
        "backend_title": "Core ML",
        "options": {},
        "target": "cpu",
        "machine": "linux-x86_64",
        "hardware": "a CPU",
        "python": "3.10",
        "python_version": "3.10.1",
        "packages": axes,
        "requested": axes,
        "axes": axes,
        "as_of": None,
        "notes": [],
        "rerun": "torchmatrix run",
        "reason": usual_reason(status),
        "stage": "convert" if failed else None,
        "signature": signature(status, "convert", message or "") if failed else None,
    }
    return CellResult(status=status, message=message, **defaults | fields)


def timed(torch, ms, first_call=1, **fields):
    figures = {"median": ms, "p10": ms, "p95": ms, "first_call": first_call}
    return cell(torch, latency_ms=Latency(**figures, calls=9, eager_median=1, ratio_to_eager=1), **fields)


def results(*cells, not_run=(), night=0):
    return Results(
        torchmatrix="0",
        started=datetime(2025, 1, 1, tzinfo=UTC) + timedelta(days=night),
        seconds=1,
        machine={"cpu": "a CPU", "cores": "2", "os": "Linux"},
        threads=1,
        interrupted=bool(not_run),
        not_run=list(not_run),
        notes=[],
        cells=list(cells),
        changes=find_changes(cells),
    )
