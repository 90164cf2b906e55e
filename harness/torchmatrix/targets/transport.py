"""What torchmatrix needs from each kind of target."""

from pathlib import Path
from typing import Any, ClassVar, Protocol

from torchmatrix.config.backends import Backend
from torchmatrix.config.targets import Target
from torchmatrix.environments.toolbox import Toolbox
from torchmatrix.plan.cells import Cell
from torchmatrix.targets.remote_runtime import RemoteRuntime
from torchmatrix.worker.protocol.requests import Hardware


class Transport(Protocol):
    """A run makes one for each target, and calls it from several threads.

    A method raises Unavailable if the target lacks something, and HarnessError if it cannot be reached.
    The message names the fix. For a target that is not this machine, subclass RemoteTransport.
    """

    TARGET: ClassVar[type[Target]]  # its keys in matrix.yaml

    def __init__(self, target: Any, tools: Toolbox, scratch: Path) -> None:
        """Gets an instance of TARGET, and must not contact it yet."""

    def describe(self) -> dict[str, str]:
        """Its processor and system. Called by `doctor`, and for the `ran_on` of each result."""

    def check(self, cell: Cell) -> str:
        """What the cell would do there, found without installing anything. Called by `doctor`."""

    def hardware(self, backend: Backend) -> Hardware:
        """What the back end must compile for. Called before each cell starts."""

    def runtime_for(self, cell: Cell, threads: int) -> RemoteRuntime | None:
        """Where the artifacts of a worker go, or None if it runs them itself. Called once for each worker."""
