"""Counts a running cell's time against its limits."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterator

from torchmatrix.execution.conditions import Limits
from torchmatrix.targets.observation import Observation
from torchmatrix.worker import protocol


class StepClock:
    """The time that a cell has spent on its own work, and on each extra step. Waiting for a turn is in neither."""

    def __init__(self) -> None:
        self.silent_seconds = 0.0
        self.is_stopped = False
        self._seconds_in: defaultdict[str | None, float] = defaultdict(float)

    @property
    def total(self) -> float:
        return sum(self._seconds_in.values())

    @contextlib.contextmanager
    def running(self, seen: Observation) -> Iterator[None]:
        began = time.monotonic()
        yield
        if not self.is_stopped:
            # Capped, so that a suspended run or a sleeping laptop times nothing out.
            elapsed = min(time.monotonic() - began, 1)
            self._seconds_in[_step_of(seen)] += elapsed
            self.silent_seconds += elapsed

    def is_late(self, seen: Observation, limits: Limits, extra_step_seconds: float) -> bool:
        step = _step_of(seen)
        if step == protocol.DATA_SET:
            return self.silent_seconds > limits.seconds
        allowed = {None: limits.seconds, "import": protocol.IMPORT_SECONDS}
        return self._seconds_in[step] > allowed.get(step, extra_step_seconds)


def _step_of(seen: Observation) -> str | None:
    """None is the cell's own work. A spawned cell's imports count as little towards that as a forked one's."""
    return "import" if seen.stage == "import" else seen.extra_step
