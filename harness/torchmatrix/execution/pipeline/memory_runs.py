"""Measures a finished cell's memory: each time in a new process, which holds only the runtime."""

import contextlib
import tempfile
from collections.abc import Callable
from pathlib import Path

from torchmatrix.core.errors import HarnessError, Unavailable
from torchmatrix.execution.shipments import link_files
from torchmatrix.targets.observation import Observation
from torchmatrix.worker import protocol
from torchmatrix.worker.protocol.messages import MemoryUsed, Shipped, Stop

RunShipment = Callable[[Path, Observation], None]  # runs what the observation's ending lists, and replaces that ending


def measure_memory(files: list[str], folder: Path, runs: int, run_shipment: RunShipment) -> list[float]:
    """Empty if any run gives no figure. The cell's log then says why, and its verdict stands."""
    shipped, figures = [name for name in files if name != protocol.FED_INPUTS], []
    for _ in range(runs):
        with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as name:
            own, seen = Path(name), Observation(ending=Shipped([*shipped, protocol.MEMORY_WANTED]))
            link_files(shipped, folder, own)
            (own / protocol.MEMORY_WANTED).touch()
            try:
                run_shipment(own, seen)
            except (HarnessError, Unavailable) as problem:
                seen.ending = Stop("error", None, str(problem))
        if not isinstance(seen.ending, MemoryUsed):
            with contextlib.suppress(OSError), (folder / protocol.LOG).open("a", encoding="utf-8") as log:
                log.write(f"[torchmatrix] memory was not measured: {getattr(seen.ending, 'message', '')}\n")
            return []
        figures.append(seen.ending.peak_mb)
    return figures
