"""Resolves a stack around the packages of a project's lock file, and fills in what that lacks."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.version import Version

from torchmatrix.core.errors import Unavailable, UsageError
from torchmatrix.core.packages import RELEASED_WITH_TORCH, comes_with_torch, is_pytorchs_own, package_name
from torchmatrix.environments.incompatibilities import rules
from torchmatrix.environments.index.releases import Index
from torchmatrix.environments.index.sources import Sources
from torchmatrix.environments.index.wheels import fitting_wheels, for_python
from torchmatrix.environments.resolve.resolutions import with_packages
from torchmatrix.environments.stack import Lock, Resolve, Stack
from torchmatrix.environments.uv import EXCLUSIONS, OVERRIDES, excluded
from torchmatrix.modelfiles.locks.project_lock import (
    EXTRA_BUILD_NEEDS,
    ONNXRUNTIME,
    ONNXRUNTIME_GPU,
    PUBLIC,
    Locked,
    ProjectLock,
    Table,
)


@dataclass(frozen=True)
class SelectedPackages:
    """The entries of a project's lock that count for one stack on one Python."""

    entries: dict[str, Locked]
    installed: list[str]  # by the project's own tool. The others only give a version and a file to what needs them.
    undecided: dict[str, list[Locked]]  # those with several entries, of which none was chosen
    replaced: dict[str, Locked]  # the lock's builds, for which `entries` has the plain one
    departing: set[str]  # pinned to another version
    free: set[str]  # pinned, or tied to a torch that is

    @property
    def specifiers(self) -> dict[str, str]:
        """The locked versions. With ===, 2.5.0 does not also mean 2.5.0+cpu."""
        return {
            name: f"==={Version(entry.version)}" if entry.version and entry.has_file_names else entry.specifier
            for name, entry in self.entries.items()
            if entry.specifier and name not in self.free and not entry.url
        }


def _select_packages(stack: Stack, project: ProjectLock, python: str, sources: Sources) -> SelectedPackages:
    pins = dict(stack.pins)
    wanted = pins if stack.keeps_locked_versions else dict(stack.held) | pins
    found = {
        name: [entry for entry in alternatives if name in wanted and entry.allows(wanted[name])] or alternatives
        for name, alternatives in project.on(python).items()
    }
    # The two builds of ONNX Runtime would overwrite each other.
    if ONNXRUNTIME_GPU in map(package_name, stack.requirements):
        found.pop(ONNXRUNTIME, None)
    elif any(entry.published_as for entry in found.get(ONNXRUNTIME, ())):
        del found[ONNXRUNTIME_GPU]
    entries = {name: entry for name, (entry, *others) in found.items() if not others}
    departing = {name for name, version in pins.items() if not project.allows(name, version, python)}
    builds = [name for name, entry in entries.items() if entry.is_a_torch_build]
    replaced = _builds_to_replace(entries, wanted.get("torch"), python, sources)
    if replaced or "torch" in departing:  # that torch brings libraries of its own
        entries = {name: entry for name, entry in entries.items() if not comes_with_torch(name)}
    installed = [name for name in project.installed_on(python) if name in entries]
    return SelectedPackages(
        entries=entries | {name: _plain(entry) for name, entry in replaced.items()},
        installed=[name for name in installed if stack.keeps_locked_versions or name in wanted],
        undecided={name: several for name, several in found.items() if several[1:] and name not in wanted},
        replaced=replaced,
        departing=departing,
        free={*pins, *RELEASED_WITH_TORCH, *builds} if "torch" in departing else {*pins},
    )


def _builds_to_replace(
    entries: Mapping[str, Locked], wanted: str | None, python: str, sources: Sources
) -> dict[str, Locked]:
    """The builds for which plain releases stand in: all or none, since each loads only beside its torch."""
    torch = entries.get("torch")
    if not torch or not torch.is_a_torch_build:
        return {}
    if wanted != _plain(torch).version and sources.has_build(torch, python):
        return {}
    own = (entry for name, entry in entries.items() if is_pytorchs_own(name) and not comes_with_torch(name))
    source = torch.index if torch.index != PUBLIC else None
    return {entry.name: entry for entry in own if entry.is_a_torch_build or (source and entry.index == source)}


def _plain(build: Locked) -> Locked:
    return Locked(build.name, f"==={Version(build.version or '0').public}", is_optional=build.is_optional)


@dataclass(frozen=True)
class ProjectOverrides:
    """A uv project's overrides and exclusions. They hold for its own packages, not for those that we add."""

    written: Table  # uv's settings, as the project has them
    locked: Collection[str]
    installed: Collection[str]  # those among the locked packages that are required outright
    pinned: Collection[str]
    local: Collection[str]  # imported in place, so that no package may ask an index for them

    @property
    def settings(self) -> Table:
        """uv's settings, with overrides turned into exclusions, since only those can be limited to some dependents."""
        names = sorted({*map(package_name, self._replaced), *self._general(EXCLUSIONS)})
        return {key: value for key, value in self.written.items() if key != EXTRA_BUILD_NEEDS} | {
            OVERRIDES: self._scoped(OVERRIDES),
            EXCLUSIONS: [*self._scoped(EXCLUSIONS), *excluded(names, self.locked), *sorted(self.local)],
        }

    @property
    def limits(self) -> list[str]:
        return [text for text in self._replaced if package_name(text) not in self.pinned]

    @property
    def last_resort(self) -> list[str]:
        """The overrides on a package of another extra, which nothing would install if its dependents excluded it."""
        rest = (text for text in self._general(OVERRIDES) if text not in self._replaced)
        return [text for text in rest if package_name(text) not in self.pinned]

    @property
    def _replaced(self) -> list[str]:
        optional = {*self.locked} - {*self.installed}
        return [text for text in self._general(OVERRIDES) if package_name(text) not in optional]

    def _general(self, key: str) -> list[str]:
        return [one for one in self.written.get(key, []) if isinstance(one, str)]

    def _scoped(self, key: str) -> list[Table]:
        return [one for one in self.written.get(key, []) if not isinstance(one, str)]


def follow_lock(stack: Stack, python: str, index: Index, resolve: Resolve) -> Lock:
    """Resolves a stack around its project's lock, whose versions move only if a departing pin forces them to."""
    assert stack.project_lock
    resolver = _LockResolver(stack, stack.project_lock, python, index, resolve)
    resolver.check_local_requirements()
    if not stack.keeps_locked_versions:
        return resolver.with_locked_files(resolver.resolve(resolver.movable()))
    lock = resolver.around_the_pins() if resolver.packages.departing else resolver.as_shipped()
    return resolver.with_notes(resolver.with_locked_files(lock))


def builds_needed(project: ProjectLock, python: str, index: Index) -> int:
    """How many of the project's packages have no wheel for that Python."""
    entries = (project.on(python)[name][0] for name in project.installed_on(python))
    return sum(entry.has_file_names and not fitting_wheels(entry, python, index.pages.platforms) for entry in entries)


class _LockResolver:
    def __init__(self, stack: Stack, project: ProjectLock, python: str, index: Index, resolve: Resolve) -> None:
        self.packages = _select_packages(stack, project, python, index.sources)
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
        """Locks the project's own versions. Its tool has resolved them already, with its own overrides and indexes."""
        installed = self.packages.installed
        fixed = [name for name in installed if self._entries[name].files or self._entries[name].url]
        try:
            for name in fixed:  # now, which spares asking uv about a Python that cannot do
                for_python(self._entries[name], self._python, self._platforms)
            stack = self._at_locked_versions(self._installing(installed, fixed))
            return _first_without_clash(dataclasses.replace(stack, is_as_shipped=True), self.resolve)
        except Unavailable as refusal:
            raise Unavailable(f"With the versions of {self._project.label}: {refusal}") from None

    def around_the_pins(self) -> Lock:
        """Locks with pins that depart from the file. What has to move gets a version of the pins' own day."""
        firm = self._at_locked_versions(self.movable())
        try:
            return _first_without_clash(firm, self.resolve)
        except Unavailable:
            exact = {name: version for name, _ in firm.locked if (version := self._entries[name].version)}
        stack = dataclasses.replace(firm, locked=(), held=(*firm.held, *exact.items()))
        lock = _first_without_clash(stack, self.resolve)
        staying = tuple(name for name in stack.undated if lock.packages.get(name) == exact.get(name))
        return _first_without_clash(dataclasses.replace(stack, undated=staying), self.resolve)

    def movable(self) -> Stack:
        """A stack with the metadata of each package that can move, so that uv sees which of them must."""
        fixed = [name for name in self.packages.installed if self._must_stay(self._entries[name])]
        # Only torch's metadata says which of its libraries it needs.
        needed = [name for name in self.packages.installed if not comes_with_torch(name) or "torch" in fixed]
        # Or uv may try one old release after another, and build each.
        with_wheels = (name for name in needed if name not in fixed and self._has_wheels(self._entries[name]))
        stack = self._installing(needed, [name for name in fixed if name in needed])
        return dataclasses.replace(stack, wheels_only=tuple(with_wheels))

    def _must_stay(self, entry: Locked) -> bool:
        """Whether its source is out of reach, or reading its metadata would take a build."""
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
        """Gives each package at its locked version its locked files, whatever uv has seen under that name."""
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

    def with_notes(self, lock: Lock) -> Lock:
        """Adds notes on what is not as the lock file has it."""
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


def _first_without_clash(stack: Stack, resolve: Resolve) -> Lock:
    """The first lock in which no package of our own choosing is known to clash with a locked one."""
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
    """Ever looser stacks. A lock's packages may be much younger than its torch, and need others of their age."""
    yield stack
    later = dataclasses.replace(stack, as_of="today") if stack.as_of == "era" else stack
    yield later
    if stack.held and stack.locked:
        yield dataclasses.replace(later, held=())
