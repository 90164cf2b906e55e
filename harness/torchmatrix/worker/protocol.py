"""What the host and a worker say to each other. The host imports this module too."""

from __future__ import annotations

import contextlib
import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Iterator

# Files in a cell's folder.
JOB = "job.json"
EVENTS = "events.jsonl"
LOG = "cell.log"
EAGER = "eager.npz"
EAGER_FLOAT64 = "eager_float64.npz"
EAGER_AGAIN = "eager_again.npz"
OUTPUTS = "outputs.npz"


@dataclass
class Job:
    model_file: str
    options: dict[str, Any]
    threads: int
    latency_seconds: float
    float64: bool


class Events:
    """Facts are appended as they become known, so that a crash loses none."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._turns = 0
        self._alone = False
        self._began = time.monotonic()
        self._file = (folder / EVENTS).open("a", encoding="utf-8")

    def send(self, **facts: Any) -> None:
        self._file.write(json.dumps(facts) + "\n")
        self._file.flush()

    def begin(self, step: str) -> None:
        if not self._alone:
            self.take_turn(alone=False)  # a cell that is ready to be timed need not wait for all our steps
        print(f"[torchmatrix {time.monotonic() - self._began:.1f} s] {step}", flush=True)

    @contextlib.contextmanager
    def off_the_clock(self, errand: str) -> Iterator[None]:
        """Work that only serves our measurements must not use up the cell's time."""
        self.send(errand=errand)
        self.begin(errand)
        yield
        self.send(errand=None)

    def take_turn(self, alone: bool) -> None:
        """Return once the host has stopped all its other work, or has room for us beside it."""
        self._turns += 1
        self._alone = alone
        signal = self._folder / f"turn-{self._turns}"
        self.send(turn={"alone": alone, "signal": str(signal)})
        while not signal.exists():
            time.sleep(0.01)


def array_key(sample: int, output: int) -> str:
    return f"{sample}_{output}"
