"""Statistics over timed calls."""

from collections.abc import Sequence

import numpy as np

from torchmatrix.core.records import Latency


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
