"""The registry of transports, one for each kind of target. A new kind is a module and a line here."""

import pkgutil
from pathlib import Path

from torchmatrix.config.matrix import Matrix, select_matrix
from torchmatrix.config.selection import Selection
from torchmatrix.config.targets import Target, TargetTypes
from torchmatrix.environments.toolbox import Toolbox
from torchmatrix.targets.transport import Transport

TRANSPORTS = [
    "torchmatrix.targets.local:LocalTransport",
    "torchmatrix.targets.qemu:QemuTransport",
    "torchmatrix.targets.ssh:SshTransport",
]


def _transport_types() -> dict[type[Target], type[Transport]]:
    return {transport.TARGET: transport for transport in map(pkgutil.resolve_name, TRANSPORTS)}


def target_types() -> TargetTypes:
    return list(_transport_types())


def read_matrix(selection: Selection) -> Matrix:
    """matrix.yaml and the flags, with every registered kind of target."""
    return select_matrix(selection, target_types())


class Transports:
    """Those of one run, one for each target."""

    def __init__(self, tools: Toolbox, scratch: Path) -> None:
        self._tools = tools
        self._scratch = scratch
        self._by_name: dict[str, Transport] = {}

    def __getitem__(self, target: Target) -> Transport:
        transport_type = _transport_types()[type(target)]
        # setdefault, since two threads may ask at once.
        return self._by_name.setdefault(target.name, transport_type(target, self._tools, self._scratch))
