"""A cell: one model, through one back end, in one environment, on one target."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from torchmatrix.config.backends import Backend
from torchmatrix.config.models import Model
from torchmatrix.config.selectors import Selector
from torchmatrix.config.targets import Target
from torchmatrix.config.values import OWN_AXES
from torchmatrix.core.errors import HarnessError, Unavailable
from torchmatrix.core.files import digest
from torchmatrix.core.packages import (
    RELEASED_WITH_TORCH,
    is_runtime_axis,
    package_name,
    package_of,
    runtime_axis,
    split_axes,
)
from torchmatrix.core.versions import LATEST, LOCKED, NIGHTLY, VersionSpec
from torchmatrix.environments.pythons.existing import Existing
from torchmatrix.environments.stack import AsOf, Lock, Stack
from torchmatrix.modelfiles.locks.project_lock import ProjectLock
from torchmatrix.plan.choices import Choice
from torchmatrix.plan.work import Check, Experiment, Work
from torchmatrix.records.cell import line_of
from torchmatrix.worker.protocol.requests import Probe


@dataclass(eq=False)
class Cell:
    model: Model
    backend: Backend
    options: dict[str, Any]
    target: Target
    choices: dict[str, Choice]  # torch, then whichever of torchvision, python, pins and runtimes were asked for
    existing: Existing | None = None
    axes: dict[str, str] = field(default_factory=dict)
    lock: Lock | None = None
    problem: Unavailable | HarnessError | None = None
    keeps_project_versions: bool = True
    work: Work = field(default_factory=Check)
    upgraded_from: str | None = None  # a cell's id
    context_for: list["Cell"] = field(default_factory=list)
    runtime_lock: Lock | None = None  # of the environment that runs the artifact, if that is not `lock`
    is_runtime_side: bool = False
    references: tuple["Cell", ...] = ()  # for an artifact without a reference: older runtimes, the oldest first
    side: str | None = None  # the file or git ref of an upgrade that it is from

    def __post_init__(self) -> None:
        if self.needs_cuda_build:
            self.change_builds(lambda _, version: version.removesuffix("+cpu"))

    def change_builds(self, build_of: Callable[[str, str], str]) -> None:
        """`build_of` takes a package and its version."""
        builds = {
            name: build_of(package_of(name), choice.version)
            for name, choice in self.choices.items()
            if choice.version and package_of(name) in RELEASED_WITH_TORCH
        }
        self.choices = self.choices | {name: replace(self.choices[name], version=v) for name, v in builds.items()}
        self.axes = {name: builds.get(name, version) for name, version in self.axes.items()}

    @property
    def needs_cuda_build(self) -> bool:
        """TensorRT and a GPU do, even where the rest of the matrix takes CPU builds of torch."""
        return self.backend.needs_gpu or self.target.device == "cuda"

    def for_work(self, work: Work) -> "Cell":
        return replace(self, work=work)

    @property
    def is_trial(self) -> bool:
        """A trial is any work but a Check. It is evidence, and no cell of the matrix."""
        return not isinstance(self.work, Check)

    @property
    def probe(self) -> Probe | None:
        return self.work.probe if isinstance(self.work, Experiment) else None

    @property
    def runtime_only(self) -> bool:
        """Its environment exports nothing, and has torch only if the runtime needs that."""
        return self.is_runtime_side or self.model.is_artifact

    @property
    def has_runtime_axes(self) -> bool:
        return any(map(is_runtime_axis, self.choices))

    @property
    def ships(self) -> bool:
        """Another process runs its artifact."""
        return self.target.elsewhere or self.has_runtime_axes

    @property
    def runtime_side(self) -> "Cell":
        """The half of it that runs the artifact, as a cell that can be locked and varied like any other."""
        choices, axes = split_axes(self.choices)[1], split_axes(self.axes)[1]
        alone: dict[str, Any] = {"runtime_lock": None, "existing": None, "problem": None, "is_runtime_side": True}
        return replace(self, choices=choices, axes=axes, lock=self.runtime_lock, **alone)

    def axis_for(self, name: str) -> str | None:
        """What it calls that axis. None if it is of another back end's runtime."""
        if not is_runtime_axis(name):
            return name
        if self.runtime_only:
            return package_of(name) if package_of(name) in {*self.backend.runtime_packages, *self.versions} else None
        is_ours = self.has_runtime_axes or [package_of(name)] == self.backend.runtime_packages[:1]
        return name if is_ours else None

    @property
    def main_package(self) -> str:
        """The one whose version it cannot do without."""
        runtime = self.backend.runtime_packages[:1] if self.runtime_only else []
        return next((name for name in runtime if name in self.choices), "torch")

    @property
    def lock_keys(self) -> tuple[str | None, ...]:
        return tuple(lock.key if lock else None for lock in (self.lock, self.runtime_lock))

    @property
    def project_lock(self) -> ProjectLock | None:
        """The one whose versions it keeps."""
        lock = None if self.is_runtime_side else self.model.lock
        return lock if lock and (not lock.is_a_list or LOCKED in self.requested.values()) else None

    @property
    def context(self) -> bool:
        return not all(choice.selected for choice in self.choices.values())

    @property
    def environment(self) -> str | None:
        return self.existing.name if self.existing else None

    @property
    def requested(self) -> dict[str, str]:
        return {name: choice.asked for name, choice in self.choices.items()}

    @property
    def id(self) -> str:
        """From what was asked for, so that `latest` is the same cell from night to night."""
        main = self.main_package
        readable = f"{self.model.name[:60]}-{self.backend.name}-{main}-{self.requested[main][:20]}"
        trial = [self.work.description, *self.lock_keys, self.probe] if self.is_trial else None
        unique = digest(self.line, self.requested, *filter(None, [self.environment, self.upgraded_from, trial]))[:6]
        return re.sub(r"[^A-Za-z0-9_.-]+", "_", f"{readable}-{unique}")

    @property
    def line(self) -> tuple[str, ...]:
        return line_of(self.model.name, self.backend.name, self.options, self.target.name)

    @property
    def versions(self) -> dict[str, str]:
        """Everything installed, and Python, as far as they are known yet."""
        if self.lock:
            runtime = {**self.runtime_lock.packages, "python": self.runtime_lock.python} if self.runtime_lock else {}
            by_axis = {runtime_axis(name): version for name, version in runtime.items()}
            return {**self.lock.packages, "python": self.lock.python, **by_axis}
        return {name: choice.version for name, choice in self.choices.items() if choice.version}

    @property
    def requirements(self) -> tuple[str, ...]:
        locked = self.project_lock.names if self.project_lock else set()
        chosen = {*RELEASED_WITH_TORCH, *self.choices}
        project = (
            text if self.keeps_project_versions and package_name(text) not in chosen else _any_version(text)
            for text in self.model.project_requirements
        )
        own = () if self.is_runtime_side else (*self.model.requirements, *project)
        texts = (*self.backend_requirements, *own)
        return tuple(_any_version(text) if package_name(text) in locked else text for text in texts)

    @property
    def backend_requirements(self) -> list[str]:
        if not self.runtime_only:
            return self.backend.requirements_for(self.torch, self.options)
        cuda_libraries = ["torch"] if self.target.is_local_gpu else []
        return [*self.backend.runtime_packages, "numpy", *cuda_libraries]

    @property
    def torch(self) -> str:
        return (self.choices["torch"].version if "torch" in self.choices else None) or "0"

    @property
    def indirect_pins(self) -> set[str]:
        """Pinned packages that neither the back end nor the model asks for by name."""
        return set(split_axes(self.choices)[0]) - {*OWN_AXES, *map(package_name, self.requirements)}

    def stack(self, as_of: AsOf, without: set[str] | None = None) -> Stack:
        left_out = {"python", *(without or ())}
        own = split_axes(self.choices)[0]
        pins = [(name, choice.version) for name, choice in own.items() if choice.version and name not in left_out]
        package = None if self.runtime_only else self.backend.package_for(self.torch, self.options)
        return Stack(
            tuple(pins),
            self.requirements,
            package,
            as_of,
            self.backend.pythons_for(self.torch, self.options),
            allowed_pythons=self._allowed_pythons(),
            project_lock=self.model.lock,
            keeps_locked_versions=bool(self.project_lock),
        )

    def _allowed_pythons(self) -> tuple[str, ...] | None:
        """Those of the project, for which its lock file has the versions that were chosen from it."""
        lock = self.project_lock
        if not lock:
            return None if self.is_runtime_side else self.model.pythons
        locked = {name: c.version for name, c in self.choices.items() if c.asked == LOCKED and c.version}
        is_as_locked = self.main_package in locked
        pythons = [lock.usual_python] if lock.usual_python and is_as_locked else lock.pythons
        return tuple(
            python
            for python in pythons
            if python in (self.model.pythons or pythons)
            and all(lock.allows(name, version, python) for name, version in locked.items())
        )

    def is_in(self, selector: Selector, *, if_unknown: bool = False) -> bool:
        return selector.selects_line(self.model.name, self.backend, self.options, self.target.name) and all(
            any(self._has(name, spec, if_unknown) for spec in specs) for name, specs in selector.versions.items()
        )

    def may_be_in(self, selector: Selector) -> bool:
        """For `require:`, which a cell must not escape by having no lock to look in."""
        return self.is_in(selector, if_unknown=True)

    def _has(self, package: str, spec: VersionSpec, if_unknown: bool) -> bool:
        package = self.axis_for(package) or package
        choice, version = self.choices.get(package), self.versions.get(package)
        if spec.text == LATEST and choice:
            return choice.newest
        if spec.text in (NIGHTLY, LOCKED) and choice:
            return choice.asked == spec.text
        if choice and not version and not VersionSpec(choice.asked).is_open:
            version = choice.asked
        if not version:
            return if_unknown and not self.lock
        return spec.text not in (LATEST, LOCKED) and spec.matches(Version(version))


def _any_version(text: str) -> str:
    requirement = Requirement(text)
    requirement.specifier = SpecifierSet()
    return str(requirement)
