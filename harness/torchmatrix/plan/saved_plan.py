"""A plan as a file, so that every machine runs the versions that were resolved once."""

import contextlib
import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from torchmatrix.compare.changes import differences
from torchmatrix.config.matrix import Matrix
from torchmatrix.config.selection import Selection
from torchmatrix.core.errors import HarnessError, Unavailable, UsageError
from torchmatrix.environments.index.releases import build_for_this_platform
from torchmatrix.environments.platforms import this_platform
from torchmatrix.environments.pythons.interpreters import minor_of
from torchmatrix.environments.toolbox import Toolbox
from torchmatrix.plan.cells import Cell
from torchmatrix.plan.choices import Choice
from torchmatrix.plan.planner import Plan, link_references, lock_of, noted_for, with_locked_versions
from torchmatrix.plan.resolving import Resolver, in_parallel
from torchmatrix.plan.shards import environment_numbers
from torchmatrix.records.results import Scope
from torchmatrix.records.stored import read_record

_REMAKE = "Give both commands the same matrix file and flags, or save the plan again."


class SavedChoice(BaseModel):
    asked: str
    version: str | None
    newest: bool
    selected: bool
    unavailable: str | None = None
    error: str | None = None

    @staticmethod
    def of(choice: Choice) -> "SavedChoice":
        kind = "unavailable" if isinstance(choice.problem, Unavailable) else "error"
        return SavedChoice.model_validate(vars(choice) | {kind: choice.problem and str(choice.problem)})

    @property
    def choice(self) -> Choice:
        problem = (
            Unavailable(self.unavailable) if self.unavailable else HarnessError(self.error) if self.error else None
        )
        return Choice(self.asked, self.version, problem, self.newest, self.selected)


class SavedLock(BaseModel):
    python: str
    packages: dict[str, str]


class SavedCell(BaseModel):
    id: str
    model: str
    backend: str
    options: dict[str, Any]
    target: str
    existing: str | None
    choices: dict[str, SavedChoice]
    axes: dict[str, str]
    keeps_project_versions: bool
    context_for: list[str]
    environment: int
    lock: str | None


class SavedPlan(BaseModel):
    format: Literal[1] = 1
    platform: str
    flagged: dict[str, list[str]]
    as_of: str
    notes: list[str]
    locks: dict[str, SavedLock]
    cells: list[SavedCell]

    @staticmethod
    def of(plan: Plan, matrix: Matrix) -> "SavedPlan":
        numbers = environment_numbers(plan.cells)
        locks = {cell.lock.key: cell.lock for cell in plan.cells if cell.lock and not cell.existing}
        cells = [
            SavedCell(
                id=cell.id,
                model=cell.model.name,
                backend=cell.backend.name,
                options=cell.options,
                target=cell.target.name,
                existing=cell.environment,
                choices={name: SavedChoice.of(choice) for name, choice in cell.choices.items()},
                axes=cell.axes,
                keeps_project_versions=cell.keeps_project_versions,
                context_for=[newer.id for newer in cell.context_for],
                environment=numbers[cell.id],
                lock=cell.lock.key if cell.lock and not cell.existing else None,
            )
            for cell in plan.cells
        ]
        return SavedPlan(
            platform=this_platform(),
            flagged=_flagged(matrix),
            as_of=str(plan.settings.as_of),
            notes=plan.notes,
            locks={key: SavedLock(python=minor_of(lock.python), packages=lock.packages) for key, lock in locks.items()},
            cells=cells,
        )

    @staticmethod
    def read(path: Path) -> "SavedPlan":
        return read_record(SavedPlan, path, "Name a file from `torchmatrix plan --save`.")

    def unlocked(self, matrix: Matrix, flags: Selection) -> Plan:
        """--model, --backend and --target may narrow it. Any other difference would lose cells unnoticed."""
        if _flagged(matrix) not in ({}, self.flagged) or str(matrix.settings.as_of) != self.as_of:
            raise UsageError(f"The saved plan was made for other versions or another --as-of. {_REMAKE}")
        settings = matrix.settings
        known: dict[str, dict[Any, Any]] = {
            "model": {model.name: model for model in matrix.models},
            "backend": {(entry.backend.name, str(entry.options)): entry.backend for entry in matrix.backends},
            "target": {target.name: target for target in settings.targets},
            "python": {None: None} | {existing.name: existing for existing in matrix.existing},
        }
        cells: dict[str, Cell] = {}
        for saved in self.cells:
            names = dict(
                zip(
                    known, (saved.model, (saved.backend, str(saved.options)), saved.target, saved.existing), strict=True
                )
            )
            absent = [axis for axis, name in names.items() if name not in known[axis]]
            if absent and not any(getattr(flags, axis) for axis in absent):
                raise UsageError(f"The saved plan has {saved.id}, whose {absent[0]} is not selected here. {_REMAKE}")
            if not absent:
                model, backend, target, existing = (known[axis][name] for axis, name in names.items())
                choices = {name: choice.choice for name, choice in saved.choices.items()}
                cell = Cell(model, backend.on(target), saved.options, target, choices, existing, saved.axes)
                cell.keeps_project_versions, cells[saved.id] = saved.keeps_project_versions, cell
        for saved in self.cells:
            if saved.id in cells:
                cells[saved.id].context_for = [cells[newer] for newer in saved.context_for if newer in cells]
        link_references(list(cells.values()))
        notes = self.notes + _left_out(matrix, list(cells.values()))
        return dataclasses.replace(Plan.of(matrix, list(cells.values()), notes), scope=self._narrowed(matrix.scope))

    def _narrowed(self, scope: Scope) -> Scope:
        """The flags that the plan was saved with leave cells out, as those of the run do."""
        planned = {(cell.model, cell.backend, cell.target) for cell in self.cells}
        kept: dict[str, list[Any]] = {
            "models": [name for name in scope.models if any(name == one[0] for one in planned)],
            "backends": [entry for entry in scope.backends if any(entry[0] == one[1] for one in planned)],
            "targets": [name for name in scope.targets if any(name == one[2] for one in planned)],
        }
        flags = [key for key, values in kept.items() if values != getattr(scope, key)]
        return scope.model_copy(update={**kept, "flags": [*scope.flags, *flags, *self.flagged]})

    def lock(self, plan: Plan, tools: Toolbox, *, obtain_pythons: bool) -> None:
        resolver = Resolver(tools, plan.settings.as_of, obtain_pythons)
        locks = {saved.id: self.locks[saved.lock] for saved in self.cells if saved.lock in self.locks}
        cells = list(dict.fromkeys([*plan.cells, *(older for cell in plan.cells for older in cell.references)]))
        existing = {one.name: lock_of(one) for one in {c.environment: c.existing for c in cells}.values() if one}
        for cell in cells:
            cell.lock = noted_for(cell.model, existing[cell.environment]) if cell.environment else None
        if self.platform != this_platform():
            for cell in (cell for cell in cells if not cell.existing and not cell.needs_cuda_build):
                with contextlib.suppress(HarnessError):  # locking meets the same trouble, and reports it
                    cell.change_builds(functools.partial(build_for_this_platform, index=tools.index))
                    cell.choices = with_locked_versions(cell.choices, cell.model, tools)
        ready = [cell for cell in cells if cell.id in locks]
        in_parallel(lambda cell: self._hold(cell, locks[cell.id], resolver, plan), ready)
        # What could not be locked there, or not on that Python, may be here.
        unlocked = [cell for cell in cells if cell.existing or not (cell.lock or cell.problem)]
        resolver.lock_runtimes(ready)
        resolver.lock(unlocked)

    def _hold(self, cell: Cell, saved: SavedLock, resolver: Resolver, plan: Plan) -> None:
        stack, named = cell.stack(plan.settings.as_of), cell.choices.get("python")
        pythons = [named.version if named and named.version else saved.python]
        try:
            lock = resolver.lock_on_first(stack, pythons)
            if _moved(saved, lock.packages):
                # Without +cpu, which this platform may lack. The build follows from torch's.
                held = tuple((name, version.removesuffix("+cpu")) for name, version in saved.packages.items())
                lock = resolver.lock_on_first(dataclasses.replace(stack, held=held), pythons)
        except (Unavailable, HarnessError) as problem:
            if self.platform == this_platform():  # it did resolve, so this is no fact about the versions
                cell.problem = HarnessError(f"The saved plan's environment cannot be made here. {problem}")
            return
        moved = [
            f"{name} is {new} here, and {old} in the saved plan." for name, old, new in _moved(saved, lock.packages)
        ]
        cell.lock = dataclasses.replace(lock, notes=[*lock.notes, *moved])


def _moved(saved: SavedLock, packages: dict[str, str]) -> list[tuple[str, str, str]]:
    return [(name, old, new) for name, (old, new) in differences(saved.packages, packages).items() if old and new]


def _flagged(matrix: Matrix) -> dict[str, list[str]]:
    return {name: [spec.text for spec in specs] for name, specs in matrix.flagged.items()}


def _left_out(matrix: Matrix, cells: Sequence[Cell]) -> list[str]:
    selected = [*(model.name for model in matrix.models), *(entry.backend.name for entry in matrix.backends)]
    planned = {name for cell in cells for name in (cell.model.name, cell.backend.name)}
    return [f"The saved plan has no cell of {name}." for name in dict.fromkeys(selected) if name not in planned]
