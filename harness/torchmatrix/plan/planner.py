"""From the selected matrix to cells, each with its lock or the reason why it has none."""

import dataclasses
import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from torchmatrix.analysis.neighbours import neighbours
from torchmatrix.config.backends import built_in
from torchmatrix.config.matrix import Matrix
from torchmatrix.config.models import Model
from torchmatrix.config.settings import Settings, TorchEntry
from torchmatrix.config.values import OWN_AXES
from torchmatrix.core.errors import UsageError
from torchmatrix.core.records import MatrixName, Scope, Shard
from torchmatrix.core.versions import VersionSpec
from torchmatrix.environments.existing import Existing, examine
from torchmatrix.environments.platforms import this_platform
from torchmatrix.environments.stack import Lock
from torchmatrix.environments.toolbox import Toolbox
from torchmatrix.environments.variables import python_variables
from torchmatrix.plan.cells import Cell
from torchmatrix.plan.choices import Choice, choices_for, nearest_older
from torchmatrix.plan.resolving import Resolver

MAX_CELLS = 50_000


@dataclass(frozen=True)
class Plan:
    settings: Settings
    cells: list[Cell]
    notes: list[str]
    machine: str = field(default_factory=this_platform)
    elsewhere: list[Cell] = field(default_factory=list)  # the cells of other shards
    shard: Shard | None = None
    matrix: MatrixName | None = None
    scope: Scope | None = None

    @staticmethod
    def of(matrix: Matrix, cells: list[Cell], notes: list[str]) -> "Plan":
        return Plan(
            matrix.settings,
            cells,
            notes,
            matrix.machine,
            matrix=matrix.name,
            scope=matrix.scope,
        )


def make_plan(matrix: Matrix, tools: Toolbox, *, obtain_pythons: bool) -> Plan:
    resolver = Resolver(tools, matrix.settings.as_of, obtain_pythons)
    cells = _without_excluded(list(all_cells(matrix, tools)), matrix.settings)
    pinned = {name for cell in cells if not cell.context for name in cell.choices}
    resolver.drop_idle_pins(cells)
    cells = _distinct(cells)
    _set_axes(cells)
    cells = _with_useful_context(cells)
    resolver.lock(cells)
    # Again, now that it is known which Python and packages each cell got.
    _set_axes(cells)
    cells = _without_excluded(cells, matrix.settings)
    idle = (pinned - {name for cell in cells for name in cell.choices}) & matrix.flagged.keys()
    notes = [f"The pin on {name} has no effect: no selected environment contains it." for name in sorted(idle)]
    built = any(cell.lock and not cell.existing for cell in cells)
    if matrix.settings.as_of == "era" and built and not tools.index.project("torch").dated:
        notes.append("Your index gives no upload times, so unpinned packages are today's, not the era's.")
    notes += dict.fromkeys(
        f"{c.model.name} in {c.environment}: {n}" for c in cells if c.existing and c.lock for n in c.lock.notes
    )
    if not cells:
        notes = ["`exclude:` in the matrix file leaves no cell of this selection."]
    return Plan.of(matrix, cells, notes)


def all_cells(matrix: Matrix, tools: Toolbox) -> Iterator[Cell]:
    settings = matrix.settings
    torches = _torch_axis(matrix, tools) if matrix.builds else []

    @functools.cache
    def columns(*stand_ins: tuple[str, str]) -> list[dict[str, list[Choice]]]:
        return [{"torch": [torch], **_other_axes(entry, matrix, tools, dict(stand_ins))} for torch, entry in torches]

    locks = list(map(lock_of, matrix.existing))
    rows = list(itertools.product(matrix.models, settings.backends, settings.targets))
    count = len(rows) * (len(locks) + sum(math.prod(map(len, axes.values())) for axes in columns()))
    if count > MAX_CELLS:
        raise UsageError(f"This matrix has {count:,} cells; the limit is {MAX_CELLS:,}. List fewer versions.")
    for model, entry, target in rows:
        backend, options = entry.backend.on(target), entry.options
        for axes in columns(*backend.stand_ins().items()):
            for values in itertools.product(*axes.values()):
                if sum(not value.selected for value in values) <= 1:  # context differs in one thing only
                    choices = dict(zip(axes, values, strict=True))
                    yield Cell(model, backend, options, target, choices)
        for lock in locks:
            installed = {"torch": Choice("installed", lock.packages["torch"])}
            yield Cell(model, backend, options, target, installed, lock.existing, lock=noted_for(model, lock))


def noted_for(model: Model, lock: Lock) -> Lock:
    return dataclasses.replace(lock, notes=_unmet(model.requirements, lock))


def _unmet(requirements: tuple[str, ...], lock: Lock) -> list[str]:
    notes = []
    for requirement in map(Requirement, requirements):
        version = lock.packages.get(canonicalize_name(requirement.name))
        if not version or not requirement.specifier.contains(version, prereleases=True):
            notes.append(f"The model asks for {requirement}; this environment lists {version or 'none'}.")
    return notes


def lock_of(existing: Existing) -> Lock:
    variables = python_variables(existing)
    version_from: dict[str, str] = {}
    for backend in built_in().values():
        if backend.version_from:
            variables |= backend.environment
            version_from |= backend.version_from
    python, packages = examine(existing, variables, version_from)
    return Lock(python, packages, {}, {}, [], [], None, [], existing)


def _torch_axis(matrix: Matrix, tools: Toolbox) -> list[tuple[Choice, TorchEntry]]:
    as_of, entries = matrix.settings.as_of, matrix.settings.torch
    listed = [(choice, entry) for entry in entries for choice in choices_for("torch", [entry.version], as_of, tools)]
    if "torch" not in matrix.flagged:
        return listed
    selected = []
    for choice in choices_for("torch", matrix.flagged["torch"], as_of, tools):
        # It keeps the pins of the entries that give the same release, or else of the line that it is in.
        version = choice.version
        same = [entry for other, entry in listed if version and other.version == version]
        around = [e for e in entries if version and not e.version.is_open and e.version.matches(Version(version))]
        selected += [(choice, entry) for entry in same or around or [TorchEntry.model_validate(choice.asked)]]
    if not matrix.context:
        return selected
    older = nearest_older([choice for choice, _ in selected], [choice for choice, _ in listed])
    return selected + [(dataclasses.replace(c, selected=False), e) for c, e in listed if c.version in older]


def _other_axes(
    entry: TorchEntry, matrix: Matrix, tools: Toolbox, stand_ins: dict[str, str]
) -> dict[str, list[Choice]]:
    settings = matrix.settings
    pythons = [python for python in settings.python if isinstance(python, VersionSpec)]
    in_file: dict[str, list[VersionSpec]] = {"torchvision": settings.torchvision, "python": pythons}
    in_file |= settings.pins | entry.pins
    in_file, flagged = (
        {stand_ins.get(name, name): specs for name, specs in pins.items() if stand_ins.get(name) not in pins}
        for pins in (in_file, matrix.flagged)
    )
    axes = {}
    for name in sorted((in_file.keys() | flagged.keys()) - {"torch"}):
        selected = choices_for(name, flagged.get(name) or in_file[name], settings.as_of, tools)
        if matrix.context and name in flagged:
            listed = choices_for(name, in_file.get(name, []), settings.as_of, tools)
            older = nearest_older(selected, listed)
            selected += [dataclasses.replace(c, selected=False) for c in listed if c.version in older]
        if selected:
            axes[name] = selected
    return axes


def _without_excluded(cells: list[Cell], settings: Settings) -> list[Cell]:
    return [cell for cell in cells if not any(map(cell.is_in, settings.exclude))]


def _position(cell: Cell) -> dict[str, str]:
    return {name: choice.version or choice.asked for name, choice in cell.choices.items()}


def _distinct(cells: list[Cell]) -> list[Cell]:
    """Two ways of asking for one release make one cell."""
    first: dict[object, Cell] = {}
    for cell in sorted(cells, key=lambda cell: cell.context):
        first.setdefault((cell.line, cell.environment, *_position(cell).items()), cell)
    return list(first.values())


def _set_axes(cells: list[Cell]) -> None:
    """A pin is an axis where it takes several values on one torch. Otherwise it just goes with that torch."""
    columns: defaultdict[object, list[Cell]] = defaultdict(list)
    for cell in cells:
        columns[cell.line, cell.environment, _position(cell)["torch"]].append(cell)
    for column in columns.values():
        pinned = sorted({name for cell in column for name in cell.choices} - set(OWN_AXES))
        # Where one entry pins a package and another does not, the lock says what the other got.
        places = [_position(cell) for cell in column]
        for cell, place in zip(column, places, strict=True):
            place |= {name: cell.versions[name] for name in pinned if name not in place and name in cell.versions}
        varying = {name for name in pinned if len({place[name] for place in places if name in place}) > 1}
        for cell, place in zip(column, places, strict=True):
            cell.axes = {name: version for name, version in place.items() if name in OWN_AXES or name in varying}


def _with_useful_context(cells: list[Cell]) -> list[Cell]:
    resolved = [cell for cell in cells if all(choice.version for choice in cell.choices.values())]
    for older, newer, _ in neighbours(resolved):
        if older.context and not newer.context:
            older.context_for.append(newer)
    return [cell for cell in cells if not cell.context or cell.context_for]
