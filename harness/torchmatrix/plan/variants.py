"""A cell at other versions, with everything else held as still as it can be."""

import contextlib
import dataclasses
from collections.abc import Collection, Mapping, Sequence
from datetime import date
from typing import Any

from packaging.version import Version

from torchmatrix.compare.changes import differences, with_other_files
from torchmatrix.config.matrix import Matrix
from torchmatrix.core.errors import HarnessError, Unavailable, UsageError
from torchmatrix.core.packages import comes_with_torch, is_runtime_axis, package_of, runtime_axis, split_axes
from torchmatrix.core.versions import VersionSpec
from torchmatrix.environments.pythons.interpreters import minor_of
from torchmatrix.environments.resolve.as_of import resolution_day
from torchmatrix.environments.stack import AsOf, Lock, Stack
from torchmatrix.environments.toolbox import Toolbox
from torchmatrix.plan.cells import Cell
from torchmatrix.plan.choices import Choice, exact_text
from torchmatrix.plan.planner import Plan, make_plan
from torchmatrix.plan.resolving import Resolver
from torchmatrix.plan.work import Repeat
from torchmatrix.records.cell import CellResult
from torchmatrix.records.changes import Differences

Versions = Mapping[str, str]


def moved_too(before: Cell, after: Cell, named: Collection[str]) -> Differences:
    """What else has another version or file. Packages that came or went belong to whatever needs them."""
    files = [cell.lock.private_files if cell.lock else None for cell in (before, after)]
    found = with_other_files(differences(before.versions, after.versions), before.versions, *files)
    return {
        name: pair for name, pair in found.items() if all(pair) and name not in named and not comes_with_torch(name)
    }


def choices_of(result: CellResult) -> dict[str, Choice]:
    versions = result.axes | result.packages | {"python": result.python or ""}
    return {name: Choice(asked, versions[name]) for name, asked in result.requested.items() if name in versions}


def torch_for(pins: Versions, preferred: str | None, tools: Toolbox) -> str:
    pythons = [python for python in tools.interpreters.known if not tools.locker.missing_wheel(pins, python)]
    refusal = Unavailable(" ".join(tools.locker.wheel_offer(name, version) for name, version in pins.items()))
    # Those that the preferred torch has wheels for come first.
    for python in sorted(
        pythons, key=lambda p: bool(preferred and tools.locker.missing_wheel({"torch": preferred}, p))
    ):
        try:
            return tools.locker.torch_for(pins, preferred, python)
        except Unavailable as error:
            refusal = error
    raise refusal


def plan_around(matrix: Matrix, versions: Versions, tools: Toolbox, *, obtain: bool = False) -> Plan:
    """The selected cells at these versions. Unless they are only to be varied, `obtain` gets their Pythons."""
    if matrix.existing and not matrix.builds and split_axes(versions)[0]:
        raise UsageError(
            f"{matrix.existing[0].path} is used as it is, so its versions cannot move. "
            "Name a Python version, or give the interpreter to `upgrade --from`."
        )
    if "torchvision" in versions and "torch" not in {*versions, *matrix.flagged}:
        try:
            own_tools = tools.for_project(matrix.lock_with("torchvision"))
            versions = {"torch": torch_for({"torchvision": versions["torchvision"]}, None, own_tools), **versions}
        except Unavailable as problem:
            raise UsageError(str(problem)) from None
    exact = {name: [VersionSpec(v if package_of(name) == "python" else exact_text(v))] for name, v in versions.items()}
    existing = [] if matrix.builds else matrix.existing
    around = dataclasses.replace(matrix, flagged=matrix.flagged | exact, existing=existing, context=False)
    return make_plan(around, tools, obtain_pythons=obtain)


class Variants:
    def __init__(self, tools: Toolbox, as_of: AsOf, firm: Collection[str] = ()) -> None:
        """`firm` are the pins that never give way."""
        self._tools = tools
        self._as_of = as_of
        self._firm = firm
        self._resolver = Resolver(tools, as_of, obtain_pythons=True)

    def lock_to_suit(self, cells: Sequence[Cell], versions: Versions) -> None:
        """Locks the cells on Pythons that will also do at those versions, where there are such."""
        others = []
        for cell in cells:
            cell.lock = cell.lock if cell.existing else None
            with contextlib.suppress(Unavailable, HarnessError):
                others.append(self._at(cell, _as_named_by(cell, versions), loose=True))
        self._resolver.lock([*cells, *others])

    def unheld(self, cell: Cell, versions: Versions) -> Cell:
        """As a plan would have it."""
        versions = _as_named_by(cell, versions)
        try:
            variant = self._at(cell, versions, loose="torchvision" in versions)
        except (Unavailable, HarnessError) as problem:
            return dataclasses.replace(_with(cell, cell.choices, versions), problem=problem)
        self._resolver.lock([variant])
        return variant

    def restore(self, cell: Cell, result: CellResult) -> None:
        """Gives the cell the lock that this result had."""
        packages, python = result.packages, result.python_version or ""
        as_of: AsOf = date.fromisoformat(result.as_of) if result.as_of else "today"
        pythons = [python if self._tools.interpreters.find(python) else minor_of(python)]
        cell.keeps_project_versions = False  # they are among the packages, if they were kept
        project = cell.model.lock
        if strangers := sorted((result.private_files or {}).keys() - (project.names if project else set())):
            raise Unavailable(f"No lock file says any more where {strangers[0]} comes from. Run the matrix again.")
        as_locked = dataclasses.replace(cell.stack(as_of), held=tuple(packages.items()))
        as_locked = dataclasses.replace(as_locked, undated=tuple(packages) if cell.project_lock or result.side else ())
        held = dataclasses.replace(as_locked, keeps_locked_versions=False)
        # Dates and our own rules only help to choose versions, and these were chosen long ago.
        exact = dataclasses.replace(held, pins=held.held, requirements=_with_all(held, packages))
        for stack in dict.fromkeys([as_locked, held]):
            with contextlib.suppress(Unavailable, UsageError):
                cell.lock = self._resolver.lock_on_first(stack, pythons)
                if not differences(packages, cell.lock.packages):
                    break
        else:
            cell.lock = self._resolver.lock_on_first(exact, pythons)
        assert cell.lock
        if lost := with_other_files(
            differences(packages, cell.lock.packages), packages, result.private_files, cell.lock.private_files
        ):
            raise Unavailable(f"It now resolves to other versions of {', '.join(lost)}. Run the matrix again.")
        self._resolver.lock_runtimes([cell])
        if cell.problem:
            raise cell.problem

    def as_it_was(self, cell: Cell, old: CellResult) -> Cell:
        """Today's model in the environment of an earlier result."""
        if cell.existing:
            raise Unavailable(f"{cell.environment} is used as it is.")
        choices = choices_of(old)
        earlier = dataclasses.replace(
            cell, choices=choices, axes=old.axes, lock=None, problem=None, work=Repeat("as it was")
        )
        self.restore(earlier, old)
        return earlier

    def vary(self, cell: Cell, versions: Versions, *, any_python: bool = True, swap_with: Cell | None = None) -> Cell:
        """`swap_with` is the cell that the versions come from. Then they stand, whatever metadata says."""
        own, runtime = split_axes(_as_named_by(cell, versions))
        variant = self._vary(cell, own, any_python, swap_with) if own else _with(cell, cell.choices, {})
        if not own:
            variant.lock = cell.lock
        if not runtime or not variant.lock:
            return variant
        by_axis = {runtime_axis(name): version for name, version in runtime.items()}
        lock, variant = variant.lock, _with(variant, variant.choices, by_axis)
        variant.lock = lock
        if not cell.runtime_lock:
            self._resolver.lock_runtimes([variant])
            return variant
        side = self._vary(cell.runtime_side, runtime, True, swap_with and swap_with.runtime_side)
        variant.choices = split_axes(variant.choices)[0] | {runtime_axis(n): c for n, c in side.choices.items()}
        variant.runtime_lock, variant.problem, variant.lock = side.lock, side.problem, side.lock and lock
        return variant

    def _vary(self, cell: Cell, versions: Versions, any_python: bool, swap_with: Cell | None) -> Cell:
        assert cell.lock
        problem: Exception | None = None
        for loose in (False, True):
            try:
                variant = self._at(cell, versions, loose)
                other = swap_with.lock if swap_with else None
                variant.lock = self._held_lock(variant, cell.lock, any_python, other, swapped=versions)
            except (Unavailable, HarnessError) as error:
                problem = error
                if isinstance(error, HarnessError):
                    break
            else:
                variant.axes |= {name: variant.versions[name] for name in variant.axes if name in variant.lock.packages}
                if "python" in variant.axes and "python" not in variant.choices:
                    variant.axes["python"] = minor_of(variant.lock.python)
                return variant
        assert isinstance(problem, Unavailable | HarnessError)
        return dataclasses.replace(_with(cell, cell.choices, versions), problem=problem)

    def _at(self, cell: Cell, versions: Versions, loose: bool) -> Cell:
        """Without a lock. `loose` lets go of every pin that is not firm."""
        released = {*(cell.choices if loose else ()), *(["torchvision"] if "torch" in versions else ())}
        released -= {cell.main_package, *self._firm, *filter(is_runtime_axis, cell.choices)}
        variant = _with(cell, {n: c for n, c in cell.choices.items() if n not in released}, versions)
        variant.keeps_project_versions &= not loose
        if variant.runtime_only:
            return variant
        pins = {name: version for name, version in split_axes(versions)[0].items() if name != "python"}
        if loose and pins and "torch" not in {*versions, *self._firm}:
            torch = torch_for(pins, cell.torch, self._tools.for_project(cell.model.lock))
            variant = _with(variant, variant.choices, {"torch": torch})
        if not variant.backend.supports(variant.torch):
            raise Unavailable(f"{cell.backend.title} needs torch{cell.backend.torch}.")
        return variant

    def _held_lock(
        self, variant: Cell, base: Lock, any_python: bool, other: Lock | None, swapped: Collection[str]
    ) -> Lock:
        stack, project = variant.stack(self._as_of), base.project_lock
        if other and other.project_lock:  # the same version may be another file there
            project = (
                project.with_entries_of(other.project_lock, swapped)
                if project
                else other.project_lock.without_its_project()
            )
        # No earlier than what is held, or the date would rule that out.
        days = [
            resolution_day(self._as_of, dict(stack.pins), self._tools.index.for_project(project)),
            base.day,
            (other or base).day,
        ]
        day = max(day or date.max for day in days)
        held = tuple(((other or base).packages | base.packages).items())
        # What is held stands in for the project's lock file, and is on that file's Python already.
        stack = dataclasses.replace(stack, as_of=day, held=held, overriding=other is not None)
        undated = tuple(sorted({*base.undated, *(other or base).undated}))
        stack = dataclasses.replace(stack, project_lock=project, keeps_locked_versions=False)
        stack = dataclasses.replace(stack, allowed_pythons=None, undated=undated)
        named = variant.choices.get("python")
        pythons = [named.version if named and named.version else base.python]
        if any_python and not named:
            pythons += sorted(self._tools.interpreters.known, key=lambda p: abs(_minor(p) - _minor(base.python)))
        lock = self._resolver.lock_on_first(stack, pythons)
        if named or minor_of(lock.python) == minor_of(base.python):
            return lock
        moves = f"Python moves from {minor_of(base.python)} to {minor_of(lock.python)}."
        return dataclasses.replace(lock, notes=[f"{moves} {self._resolver.why_not(stack, base.python)}", *lock.notes])


def _with_all(stack: Stack, packages: Versions) -> tuple[str, ...]:
    return (*stack.requirements, *(name for name in packages if not comes_with_torch(name)))


def _with(cell: Cell, choices: Mapping[str, Choice], versions: Versions) -> Cell:
    chosen = {name: dataclasses.replace(choice, selected=True) for name, choice in choices.items()}
    chosen |= {name: Choice(version, version) for name, version in versions.items()}
    references = cell.references or ((cell,) if cell.model.lacks_reference else ())
    changes: dict[str, Any] = {"choices": chosen, "axes": {**cell.axes, **versions}, "references": references}
    return dataclasses.replace(cell, **changes, lock=cell.lock if cell.existing else None, problem=None)


def _as_named_by(cell: Cell, versions: Versions) -> dict[str, str]:
    return {axis: version for name, version in versions.items() if (axis := cell.axis_for(name))}


def _minor(python: str) -> int:
    return Version(python).minor
