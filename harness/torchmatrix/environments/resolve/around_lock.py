"""Resolves a stack around the packages of a project's lock file, and fills in what that lacks."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence

from packaging.requirements import Requirement
from packaging.version import Version

from torchmatrix.core.errors import Unavailable, UsageError
from torchmatrix.core.packages import RELEASED_WITH_TORCH, comes_with_torch, package_name
from torchmatrix.environments.incompatibilities import rules
from torchmatrix.environments.index.releases import Index
from torchmatrix.environments.index.wheels import fitting_wheels, for_python
from torchmatrix.environments.resolve.lock_entries import with_packages
from torchmatrix.environments.resolve.project_overrides import ProjectOverrides
from torchmatrix.environments.resolve.selected_packages import select_packages
from torchmatrix.environments.stack import Lock, Stack
from torchmatrix.environments.uv_request import OVERRIDES
from torchmatrix.modelfiles.locks.project_lock import Locked, ProjectLock

Resolve = Callable[[Stack], Lock]


def follow_lock(stack: Stack, python: str, index: Index, resolve: Resolve) -> Lock:
    """Where a pin departs from the lock file, its other versions move if they must. Otherwise they never do."""
    assert stack.project_lock
    following = _Following(stack, stack.project_lock, python, index, resolve)
    following.check_local_requirements()
    if not stack.keeps_locked_versions:
        return following.with_locked_files(following.resolve(following.movable()))
    lock = following.around_the_pins() if following.packages.departing else following.as_shipped()
    return following.described(following.with_locked_files(lock))


def builds_needed(project: ProjectLock, python: str, index: Index) -> int:
    """How many of the project's packages have no wheel for that Python."""
    entries = (project.on(python)[name][0] for name in project.installed_on(python))
    return sum(entry.has_file_names and not fitting_wheels(entry, python, index.pages.platforms) for entry in entries)


class _Following:
    def __init__(self, stack: Stack, project: ProjectLock, python: str, index: Index, resolve: Resolve) -> None:
        self.packages = select_packages(stack, project, python, index.sources)
        self._entries, self._pins = self.packages.entries, dict(stack.pins)
        self._stack, self._project, self._python = stack, project, python
        self._sources, self._platforms = index.sources, index.pages.platforms
        self._resolve = resolve
        # The project may itself be torchvision or a back end, whose release a cell cannot do without.
        self._local = project.only_local - {*RELEASED_WITH_TORCH, package_name(stack.backend_package or "torch")}

    def check_local_requirements(self) -> None:
        selected = {package.name for package in self._project.selected_local}
        for name in sorted(self._local & {*map(package_name, self._stack.requirements)} - selected):
            raise UsageError(
                f"{self._project.label} has {name} as a local folder, but does not install it for this model. "
                "Add it to the project's dependencies, or name the extra or group that has it."
            )

    def as_shipped(self) -> Lock:
        """Its tool has resolved these already, with its own overrides and from its own indexes."""
        installed = self.packages.installed
        fixed = [name for name in installed if self._entries[name].files or self._entries[name].url]
        try:
            for name in fixed:  # now, which spares asking uv about a Python that cannot do
                for_python(self._entries[name], self._python, self._platforms)
            stack = self._at_locked_versions(self._installing(installed, fixed))
            return _best_of(dataclasses.replace(stack, is_as_shipped=True), self.resolve)
        except Unavailable as refusal:
            raise Unavailable(f"With the versions of {self._project.label}: {refusal}") from None

    def around_the_pins(self) -> Lock:
        """What has to leave the lock file's version gets one of the pins' own day."""
        firm = self._at_locked_versions(self.movable())
        try:
            return _best_of(firm, self.resolve)
        except Unavailable:
            exact = {name: version for name, _ in firm.locked if (version := self._entries[name].version)}
        stack = dataclasses.replace(firm, locked=(), held=(*firm.held, *exact.items()))
        lock = _best_of(stack, self.resolve)
        staying = tuple(name for name in stack.undated if lock.packages.get(name) == exact.get(name))
        return _best_of(dataclasses.replace(stack, undated=staying), self.resolve)

    def movable(self) -> Stack:
        """With the metadata of each package that can move, so that uv sees which of them must."""
        fixed = [name for name in self.packages.installed if self._must_stay(self._entries[name])]
        # Only torch's metadata says which of its libraries it needs.
        needed = [name for name in self.packages.installed if not comes_with_torch(name) or "torch" in fixed]
        # Or uv may try one old release after another, and build each.
        with_wheels = (name for name in needed if name not in fixed and self._has_wheels(self._entries[name]))
        stack = self._installing(needed, [name for name in fixed if name in needed])
        return dataclasses.replace(stack, wheels_only=tuple(with_wheels))

    def _must_stay(self, entry: Locked) -> bool:
        """Its source is out of reach, or reading its metadata would take a build."""
        if not entry.files or (entry.name in self._pins and not entry.allows(self._pins[entry.name])):
            return False
        if entry.url:
            return not self._has_wheels(entry)
        has_wheels = any(fitting_wheels(entry, python, self._platforms) for python in self._project.pythons)
        return not has_wheels or self._sources.is_stuck(entry.name)

    def _has_wheels(self, entry: Locked) -> bool:
        return bool(fitting_wheels(entry, self._python, self._platforms))

    def _installing(self, needed: Sequence[str], fixed: Sequence[str]) -> Stack:
        stack, overrides = self._stack, self._overrides(needed)
        on_indexes = (text for text in stack.requirements if package_name(text) not in self._local)
        asked = (text for text in on_indexes if package_name(text) not in fixed or Requirement(text).extras)
        staying = (
            e for n, e in self._entries.items() if n not in self.packages.free or e.allows(self._pins.get(n, "0"))
        )
        return dataclasses.replace(
            stack,
            project_lock=None,
            requirements=tuple(asked),
            of_project=tuple(needed),
            fixed=tuple((name, str(Version(self._entries[name].version or "0"))) for name in fixed),
            forced=tuple(f"{entry.name} @ {entry.url}" for entry in staying if entry.url and entry.name not in fixed),
            uv_settings=overrides.settings,
            limits=(*stack.limits, *overrides.limits),
        )

    def _overrides(self, needed: Sequence[str]) -> ProjectOverrides:
        return ProjectOverrides(
            self._project.uv_settings, self._entries.keys(), needed, self.packages.free, self._local
        )

    def _at_locked_versions(self, stack: Stack) -> Stack:
        locked = self.packages.specifiers
        held = tuple((name, version) for name, version in stack.held if name not in locked)
        return dataclasses.replace(stack, locked=tuple(locked.items()), undated=(*stack.undated, *locked), held=held)

    def resolve(self, stack: Stack) -> Lock:
        try:
            return self._resolve(stack)
        except Unavailable:
            if not (more := self._overrides(stack.of_project).last_resort):
                raise
        settings = stack.uv_settings | {OVERRIDES: [*stack.uv_settings[OVERRIDES], *more]}
        return self._resolve(dataclasses.replace(stack, uv_settings=settings))

    def with_locked_files(self, lock: Lock) -> Lock:
        """A package at its locked version gets its locked files, whatever uv has seen under that name."""
        locked = {}
        for name, version in lock.packages.items():
            entry = self._entries.get(name)
            if entry and (entry.files or entry.url) and Version(entry.version or version) == Version(version):
                entry = dataclasses.replace(entry, specifier=f"=={version}")
                locked[name] = for_python(entry, lock.python, self._platforms)
        replaced = (entry for entry in self.packages.replaced.values() if entry.name in lock.packages)
        return dataclasses.replace(
            with_packages(lock, locked),
            project_lock=self._project,
            locked=locked,
            private=tuple(name for name in lock.packages if name in self._sources.locked.private),
            replaced={entry.name: entry for entry in replaced if entry.allows(lock.packages[entry.name])},
        )

    def described(self, lock: Lock) -> Lock:
        """With what is not as the lock file has it."""
        project, specifiers = self._project, self.packages.specifiers
        for name, alternatives in self.packages.undecided.items():
            if name in lock.packages and name not in self.packages.free and not comes_with_torch(name):
                raise UsageError(project.no_choice_among(alternatives))
        notes = [
            f"{name} is {version} here, since the {specifiers[name].lstrip('=')} of {project.label} does not go with "
            "the pins."
            for name, version in lock.packages.items()
            if name in specifiers and not self._entries[name].allows(version)
        ]
        renamed = (entry for entry in lock.locked.values() if entry.published_as)
        notes += [f"{entry.name} is the {entry.published_as} of {project.label}." for entry in renamed]
        asked_for, known = set(map(package_name, self._stack.requirements)), {*project.on(lock.python), *self._pins}
        lacking = [name for name in lock.packages if name not in known and not comes_with_torch(name)]
        unlocked = tuple(sorted(lacking, key=lambda name: name not in asked_for))
        return dataclasses.replace(lock, held=True, unlocked=unlocked, notes=[*notes, *lock.notes])


def _best_of(stack: Stack, resolve: Resolve) -> Lock:
    """The first in which no package of our own choosing is known to clash with a locked one."""
    locks, refusals = [], []
    for attempt in _attempts(stack):
        try:
            locks.append(resolve(attempt))
        except Unavailable as refusal:
            refusals.append(refusal)
            continue
        ours = locks[-1].packages.keys() - stack.above_rules
        broken = (rule for rule in rules() if rule.is_broken_by(locks[-1].packages))
        if not any(condition.name in ours for rule in broken for condition in rule.when):
            return locks[-1]
    if not locks:
        raise refusals[-1]
    return locks[0]


def _attempts(stack: Stack) -> Iterator[Stack]:
    """A lock file may hold packages that are much younger than its torch, and need company of their own age."""
    yield stack
    later = dataclasses.replace(stack, as_of="today") if stack.as_of == "era" else stack
    yield later
    if stack.held and stack.locked:
        yield dataclasses.replace(later, held=())
