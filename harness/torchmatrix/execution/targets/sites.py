"""The targets of one run."""

from pathlib import Path

from torchmatrix.environments.toolbox import Toolbox
from torchmatrix.execution.targets.canary import Canaries
from torchmatrix.execution.targets.qemu import Emulator
from torchmatrix.execution.targets.site import Site
from torchmatrix.execution.targets.ssh import Remote
from torchmatrix.plan.cells import Cell
from torchmatrix.plan.targets import Target
from torchmatrix.worker.protocol import Hardware


class Sites:
    def __init__(self, tools: Toolbox, scratch: Path) -> None:
        self.canaries = Canaries()
        self._tools = tools
        self._scratch = scratch
        self._sites: dict[str, Site] = {}

    def __getitem__(self, target: Target) -> Site:
        kind = Emulator if target.qemu else Remote
        return self._sites.setdefault(target.name, kind(target, self._tools, self._scratch))

    def hardware(self, cell: Cell) -> Hardware:
        return self[cell.target].hardware(cell.backend) if cell.target.elsewhere else Hardware(cell.target.device)
