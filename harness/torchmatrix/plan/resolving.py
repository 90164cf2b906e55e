"""Gives each cell its Python and its lock."""

import contextlib
import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from torchmatrix.core.errors import HarnessError, Unavailable
from torchmatrix.core.packages import package_name
from torchmatrix.core.run_scope import thread_pool
from torchmatrix.environments.incompatibilities import rules
from torchmatrix.environments.pythons.choice import Span, gather_pythons, share_pythons
from torchmatrix.environments.pythons.interpreters import minor_of
from torchmatrix.environments.resolve.around_lock import builds_needed
from torchmatrix.environments.resolve.locking import BuildFailed, Locker
from torchmatrix.environments.stack import AsOf, Lock, Stack
from torchmatrix.environments.toolbox import Toolbox
from torchmatrix.plan.cells import Cell

CONCURRENT_RESOLUTIONS = 8
Item = TypeVar("Item")
Answer = TypeVar("Answer")


def in_parallel(function: Callable[[Item], Answer], items: Iterable[Item]) -> list[Answer]:
    with thread_pool(CONCURRENT_RESOLUTIONS) as pool:
        return list(pool.map(function, items))


class Resolver:
    def __init__(self, tools: Toolbox, as_of: AsOf, obtain_pythons: bool) -> None:
        self._tools = tools
        self._as_of = as_of
        self._obtain_pythons = obtain_pythons

    def drop_idle_pins(self, cells: Sequence[Cell]) -> None:
        """A pin affects only environments that contain its package, which takes a lock to learn."""
        bare = {
            cell: cell.stack(self._as_of, without=cell.indirect_pins)
            for cell in cells
            if cell.indirect_pins and cell.choices[cell.main_package].version
        }
        stacks = list(dict.fromkeys(bare.values()))
        contents = dict(zip(stacks, in_parallel(self._contents, stacks), strict=True))
        for cell, stack in bare.items():
            if packages := contents[stack]:
                idle = cell.indirect_pins - packages
                cell.choices = {name: choice for name, choice in cell.choices.items() if name not in idle}

    def lock(self, cells: Sequence[Cell], *, together: bool = False) -> None:
        """With `together`, they share a Python if they can, whatever else they differ in."""
        groups: defaultdict[object, list[Cell]] = defaultdict(list)
        for cell in cells:
            cell.problem = next((choice.problem for choice in cell.choices.values() if choice.problem), None)
            if not cell.problem and not cell.runtime_only and not cell.backend.supports(cell.torch):
                cell.problem = Unavailable(f"{cell.backend.title} needs torch{cell.backend.torch}.")
                cell.lock = None
            if refusal := cell.backend.refusal(cell.target):
                cell.problem, cell.lock = Unavailable(refusal), None
            if not cell.problem and not cell.existing:
                named = cell.choices["python"].version if "python" in cell.choices else None
                needs = (cell.backend.name, cell.runtime_only, cell.model.requirements, cell.model.project_requirements)
                groups[named, None if together else needs].append(cell)
        self._lock_groups(list(groups.values()))
        refused = [
            [cell for cell in group if isinstance(cell.problem, Unavailable) and _can_be_loosened(cell)]
            for group in groups.values()
        ]
        in_parallel(self._lock_loosened, filter(None, refused))
        self.lock_runtimes(cells)

    def lock_runtimes(self, cells: Sequence[Cell]) -> None:
        """Each runtime gets the dependencies of its own day, as on a device that has had it since."""
        sides = {cell: cell.runtime_side for cell in cells if cell.lock and cell.has_runtime_axes}
        if sides:
            self.lock(list(sides.values()))
        for cell, side in sides.items():
            cell.runtime_lock = None if side.problem else side.lock
            if side.problem:
                cell.problem, cell.lock = side.problem, None

    def lock_on_first(self, stack: Stack, pythons: Sequence[str]) -> Lock:
        """On the first of these Pythons that suits. If none does, the first says why not."""
        usable = (python for python in pythons if self._can_use([stack], python)) if pythons[1:] else iter(())
        return self._final_lock(stack, next(usable, pythons[0]))

    def why_not(self, stack: Stack, python: str) -> str:
        """For a Python that `lock_on_first` has passed over."""
        try:
            lock = self._lock(stack, python)
        except (Unavailable, BuildFailed) as refusal:
            return str(refusal)
        broken = [rule for rule in rules() if rule.needs.name == "python"]
        reasons = [f"{rule.reason}." for rule in broken if rule.is_broken_by({**lock.packages, "python": python})]
        if python not in SpecifierSet(stack.pythons):
            reasons.append(f"The back end needs Python {stack.pythons} there.")
        return " ".join(reasons) or f"Python {python} could not be obtained."

    def _lock_loosened(self, cells: list[Cell]) -> None:
        """A project's pins go with its own torch. Whoever upgrades that lifts them too."""
        for cell in cells:
            cell.keeps_project_versions, cell.problem = False, None
        self._lock_groups([cells])
        for cell in cells:
            if cell.lock:
                note = "The project's own versions do not install here, so its requirements were taken without them."
                cell.lock = dataclasses.replace(cell.lock, notes=[note, *cell.lock.notes])

    def _lock_groups(self, groups: Sequence[list[Cell]]) -> None:
        """A group's cells differ in versions at most, so they should share a Python. So should those of one torch."""
        spans = in_parallel(self._spans_of, groups)
        selected = {cell.stack(self._as_of) for cells in groups for cell in cells if not cell.context}
        before = {span: span.python for of_group in spans for span in of_group}
        gather_pythons(list(before), functools.partial(self._can_move, selected))

        def lock_group(number: int) -> None:
            pythons = {}
            for span in spans[number]:
                for stack in span.items:
                    moves = span.python != before[span] and self._keeps_its_releases(stack, before[span], span.python)
                    pythons[stack] = span.python if moves else before[span]
            self._give_locks(groups[number], pythons)

        in_parallel(lock_group, range(len(groups)))

    def _spans_of(self, cells: list[Cell]) -> list[Span[Stack]]:
        """A stack that no Python suits is in none. One whose Python was named has no torches, and so stays."""
        named = cells[0].choices.get("python")
        stacks = {cell: cell.stack(self._as_of) for cell in cells}
        ordered = sorted(dict.fromkeys(stacks.values()), key=lambda s: [Version(v) for _, v in s.pins])
        if named and named.version:
            return [Span(ordered, set(), named.version)]
        try:
            pythons = share_pythons(ordered, self._pythons_for(ordered), self._can_use)
        except HarnessError as error:
            return self._spans_of_the_others(cells, error)
        spans = {python: Span[Stack]([], set(), python) for python in pythons.values()}
        for stack, python in pythons.items():
            spans[python].items.append(stack)
        for cell, stack in stacks.items():
            if stack in pythons and not cell.context and (torch := dict(stack.pins).get("torch")):
                spans[pythons[stack]].torches.add(torch)
        return list(spans.values())

    def _spans_of_the_others(self, cells: list[Cell], error: HarnessError) -> list[Span[Stack]]:
        """Trouble with one version, such as `latest`, must not take the rest with it."""
        troubles = {}
        for stack in dict.fromkeys(cell.stack(self._as_of) for cell in cells):
            try:
                share_pythons([stack], self._pythons_for([stack]), self._can_use)
            except HarnessError as trouble:
                troubles[stack] = trouble
        for cell in cells:
            cell.problem = troubles.get(cell.stack(self._as_of)) if troubles else error
        others = [cell for cell in cells if not cell.problem]
        return self._spans_of(others) if others else []

    def _pythons_for(self, stacks: Sequence[Stack]) -> list[str]:
        """The newest first, among those on which the fewest locked packages must be built from source."""
        locks = {stack.project_lock for stack in stacks if stack.project_lock}
        index = self._tools.index
        return sorted(
            self._tools.interpreters.known, key=lambda p: sum(builds_needed(lock, p, index) for lock in locks)
        )

    def _can_move(self, selected: set[Stack], spans: Sequence[Span[Stack]], python: str) -> bool:
        """Older versions that are only there for context may stay behind."""
        moves = [(stack, span.python, python) for span in spans for stack in span.items if stack in selected]
        if not all(self._may_suit(stack, python) for stack, _, _ in moves):
            return False
        return all(in_parallel(lambda move: self._keeps_its_releases(*move), moves))

    def _keeps_its_releases(self, stack: Stack, python: str, other: str) -> bool:
        """Whether the other Python suits it, with the same releases of its back end and of what the model names."""
        with contextlib.suppress(HarnessError, Unavailable):
            here = self._lock(stack, python)
            there = self._lock(stack, other, like=here)
            asked_for = {*map(package_name, stack.requirements)} - {"numpy"}
            is_same = all(here.packages.get(name) == there.packages.get(name) for name in asked_for)
            return is_same and self._can_use([stack], other)
        return False

    def _may_suit(self, stack: Stack, python: str) -> bool:
        """From what needs no resolving."""
        return python in SpecifierSet(stack.pythons) and _is_allowed(python, stack)

    def _give_locks(self, cells: list[Cell], pythons: Mapping[Stack, str]) -> None:
        stacks = {cell: cell.stack(self._as_of) for cell in cells if not cell.problem}
        final = functools.cache(lambda stack: self._final_lock(stack, pythons.get(stack) or self._nearest_miss(stack)))
        for cell, stack in stacks.items():
            try:
                cell.lock = final(stack)
            except Unavailable as problem:
                cell.problem = Unavailable(f"{problem} {cell.backend.install_hint}".strip())
            except HarnessError as problem:
                cell.problem = problem

    def _contents(self, stack: Stack) -> set[str]:
        """Empty if it does not resolve; the pins may be what it lacks."""
        try:
            allowed = (python for python in self._tools.interpreters.known if _is_allowed(python, stack))
            python = next((python for python in allowed if self._suits([stack], python)), None)
            return set(self._lock(stack, python).packages) if python else set()
        except HarnessError:
            return set()

    def _lock(self, stack: Stack, python: str, like: Lock | None = None) -> Lock:
        installed = self._tools.interpreters.find(python)
        return self._tools.locker.lock(stack, installed.version if installed else python, like)

    def _final_lock(self, stack: Stack, python: str) -> Lock:
        lock = self._lock(stack, python)  # first, so that no Python is fetched in vain
        if not self._obtain_pythons:
            return lock
        self._tools.interpreters.obtain(python)
        return self._lock(stack, python)

    def _has_wheels(self, stacks: Sequence[Stack], python: str) -> bool:
        return not any(self._locker_for(stack).missing_wheel(dict(stack.pins), python) for stack in stacks)

    def _locker_for(self, stack: Stack) -> Locker:
        return self._tools.locker.for_project(stack.project_lock)

    def _suits(self, stacks: Sequence[Stack], python: str) -> bool:
        try:
            if not self._has_wheels(stacks, python):
                return False
            locks = in_parallel(lambda stack: self._lock(stack, python), stacks)  # each mostly waits for the index
        except (Unavailable, BuildFailed):  # another Python may have a wheel of it
            return False
        on_python = [rule for rule in rules() if rule.needs.name == "python"]
        return not any(rule.is_broken_by({**lock.packages, "python": python}) for lock in locks for rule in on_python)

    def _can_use(self, stacks: Sequence[Stack], python: str) -> bool:
        if not all(self._may_suit(stack, python) for stack in stacks):
            return False
        if not self._suits(stacks, python):
            return False
        if self._obtain_pythons:
            try:
                self._tools.interpreters.obtain(python)
            except HarnessError:
                return False
        return self._suits(stacks, python)  # a package may refuse the very patch release that came

    def _nearest_miss(self, stack: Stack) -> str:
        """The Python whose refusal best explains why none would do."""
        known = [python for python in self._tools.interpreters.known if _is_allowed(python, stack)]
        candidates = [python for python in known if self._has_wheels([stack], python)]
        if not candidates:
            offers = [self._locker_for(stack).wheel_offer(name, version) for name, version in stack.pins]
            allowed = "" if stack.allowed_pythons is None else f" that the project allows ({', '.join(known[::-1])})"
            raise Unavailable(f"No Python{allowed} has wheels for all of these. {' '.join(offers)}")
        candidates.sort(key=lambda python: python not in SpecifierSet(stack.pythons))
        return next((python for python in candidates if self._suits([stack], python)), candidates[0])


def _is_allowed(python: str, stack: Stack) -> bool:
    return stack.allowed_pythons is None or minor_of(python) in stack.allowed_pythons


def _can_be_loosened(cell: Cell) -> bool:
    """`follow_lock` has already done that for a lock file, as far as it may be done."""
    return bool(cell.model.project_packages) and not cell.project_lock and not cell.is_runtime_side
