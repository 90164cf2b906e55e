"""What running a cell leaves behind."""

from dataclasses import dataclass

from torchmatrix.execution.cache.dependencies import Read
from torchmatrix.execution.pipeline.kept_artifacts import Kept
from torchmatrix.execution.shipments import KeptShipment
from torchmatrix.records.outcome import Outcome


@dataclass(frozen=True)
class Finished:
    outcome: Outcome
    log: str = ""
    reads: tuple[Read, ...] = ()
    kept: Kept | None = None
    exported_ns: int | None = None  # when its export began, which may have been for another cell
    peak_bytes: int = 0
    shipment: KeptShipment | None = None  # for the rounds of a speed check
