"""What torchmatrix needs from each kind of target, and their registry. A new kind is a module and a line here."""

import pkgutil
from pathlib import Path
from typing import Any, ClassVar, Protocol

from torchmatrix.config.backends import Backend
from torchmatrix.config.matrix import Matrix, select_matrix
from torchmatrix.config.selection import Selection
from torchmatrix.config.targets import Target, TargetTypes
from torchmatrix.environments.toolbox import Toolbox
from torchmatrix.plan.cells import Cell
from torchmatrix.worker.protocol.requests import Hardware

TRANSPORTS = [
    "torchmatrix.targets.local:LocalTransport",
    "torchmatrix.targets.qemu:QemuTransport",
    "torchmatrix.targets.ssh:SshTransport",
]


class Transport(Protocol):
    """The way to one target. A run makes one for each, and calls it from several threads.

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


def _transport_types() -> dict[type[Target], type[Transport]]:
    return {transport.TARGET: transport for transport in map(pkgutil.resolve_name, TRANSPORTS)}


def target_types() -> TargetTypes:
    return list(_transport_types())


def read_matrix(selection: Selection) -> Matrix:
    """matrix.yaml and the flags, with every registered kind of target."""
    return select_matrix(selection, target_types())


class Transports:
    """The transports of one run, one for each target."""

    def __init__(self, tools: Toolbox, scratch: Path) -> None:
        self._tools = tools
        self._scratch = scratch
        self._by_name: dict[str, Transport] = {}

    def __getitem__(self, target: Target) -> Transport:
        transport_type = _transport_types()[type(target)]
        # setdefault, since two threads may ask at once.
        return self._by_name.setdefault(target.name, transport_type(target, self._tools, self._scratch))
