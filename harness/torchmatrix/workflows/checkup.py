"""`torchmatrix doctor`: which targets and back ends work here. It installs nothing."""

import dataclasses
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from torchmatrix.config.backends import Backend, built_in
from torchmatrix.config.matrix import Matrix
from torchmatrix.config.selection import Selection
from torchmatrix.config.settings import BackendEntry
from torchmatrix.config.targets import Target
from torchmatrix.core.errors import HarnessError, Unavailable
from torchmatrix.core.packages import package_name, split_axes
from torchmatrix.environments.toolbox import Toolbox
from torchmatrix.judge.wording import hardware_label, versions_label
from torchmatrix.plan.cells import Cell
from torchmatrix.plan.planner import make_plan
from torchmatrix.targets.canary import canary_model
from torchmatrix.targets.transport import Transport
from torchmatrix.targets.transports import Transports, read_matrix


@dataclass(frozen=True)
class Readiness:
    name: str
    works: bool
    detail: str  # what it is or would do, or else what it lacks


@dataclass(frozen=True)
class TargetCheckup:
    target: Readiness
    selected: bool  # a run would use it
    backends: list[Readiness] = field(default_factory=list)
    unsupported: list[str] = field(default_factory=list)


def check_targets(selection: Selection, announce: Callable[[str], None]) -> Iterator[TargetCheckup]:
    matrix = read_matrix(selection)
    tools = Toolbox(announce, matrix.settings.indexes)
    backends = {entry.backend.name: entry.backend for entry in matrix.settings.backends}
    if not selection.backend:
        backends = built_in() | backends
    with tempfile.TemporaryDirectory() as scratch:
        transports = Transports(tools, Path(scratch))
        for target in matrix.settings.targets if selection.target else matrix.known_targets:
            transport, selected = transports[target], target in matrix.settings.targets
            try:
                ready = Readiness(target.name, True, hardware_label(transport.describe()))
            except (Unavailable, HarnessError) as problem:
                yield TargetCheckup(Readiness(target.name, False, str(problem)), selected)
                continue
            cells = _cells(matrix, target, list(backends.values()), tools)
            unsupported = list(dict.fromkeys(cell.backend.name for cell in cells if cell.backend.refusal(target)))
            checked = [_check(cell, transport) for cell in cells if cell.backend.name not in unsupported]
            yield TargetCheckup(ready, selected, checked, unsupported)


def _cells(matrix: Matrix, target: Target, backends: list[Backend], tools: Toolbox) -> list[Cell]:
    entries = [BackendEntry.model_construct(backend=backend) for backend in backends]
    narrowed = {"targets": [target], "backends": entries, "exclude": [], "runtimes": {}}
    narrowed |= {} if "torch" in matrix.flagged else {"torch": matrix.settings.torch[-1:]}
    settings = matrix.settings.model_copy(update=narrowed)
    lock = matrix.models[0].lock
    model = dataclasses.replace(canary_model(), lock=lock and lock.without_its_project())
    matrix = dataclasses.replace(matrix, settings=settings, models=[model], context=False)
    matrix = dataclasses.replace(matrix, flagged=split_axes(matrix.flagged)[0])
    return make_plan(matrix, tools, obtain_pythons=False).cells


def _check(cell: Cell, transport: Transport) -> Readiness:
    shown = ("torch", package_name(cell.backend.package_for(cell.torch, cell.options) or "torch"))
    name = f"{cell.backend.name} ({versions_label({n: cell.versions[n] for n in shown if n in cell.versions})})"
    if cell.problem:
        return Readiness(name, False, str(cell.problem))
    try:
        return Readiness(name, True, transport.check(cell))
    except (Unavailable, HarnessError) as problem:
        return Readiness(name, False, str(problem))
