"""Statistics over timed calls."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import median_low

import numpy as np

from torchmatrix.records.cell import CellResult
from torchmatrix.records.outcome import Latency


def summarise(first_call_ms: float, times_ms: Sequence[float], eager_times_ms: Sequence[float] | None) -> Latency:
    median, eager_median = float(np.median(times_ms)), float(np.median(eager_times_ms)) if eager_times_ms else None
    return Latency(
        median=median,
        p10=float(np.percentile(times_ms, 10)),
        p95=float(np.percentile(times_ms, 95)),
        mean=float(np.mean(times_ms)),
        first_call=first_call_ms,
        calls=len(times_ms),
        eager_median=eager_median,
        ratio_to_eager=median / eager_median if eager_median else None,
    )


def share_denominators(cells: Iterable[CellResult]) -> None:
    """Gives all cells of a row one time for eager torch, though cached ones and other Pythons bring their own."""
    rows: defaultdict[object, list[tuple[CellResult, Latency]]] = defaultdict(list)
    for cell in cells:
        if cell.latency_ms and cell.latency_ms.eager_median:
            stack = [cell.packages.get("torch"), cell.packages.get("torchvision"), cell.axes.get("python")]
            place = [cell.origin, cell.target, cell.machine, cell.hardware]
            rows[cell.model, *stack, *place].append((cell, cell.latency_ms))
    for row in rows.values():
        of_eager_cell = [latency.median for cell, latency in row if cell.backend == "eager"]
        eager = median_low(of_eager_cell or [latency.eager_median or 0 for _, latency in row])
        for cell, latency in row:
            if cell.backend != "eager":
                figures = {"eager_median": eager, "ratio_to_eager": latency.median / eager}
                cell.latency_ms = latency.model_copy(update=figures)
