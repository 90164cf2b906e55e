"""A cell: one model, through one back end, in one environment, on one target."""

import os
import re
import shlex
from dataclasses import dataclass, field, replace
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from torchmatrix.config.backends import Backend, built_in, installed_plugins
from torchmatrix.config.models import Model
from torchmatrix.config.selectors import Selector
from torchmatrix.config.targets import Target
from torchmatrix.config.values import OWN_AXES
from torchmatrix.core.errors import HarnessError, Unavailable
from torchmatrix.core.files import digest, shown
from torchmatrix.core.packages import RELEASED_WITH_TORCH, package_name
from torchmatrix.core.records import line_of
from torchmatrix.core.versions import LATEST, NIGHTLY, VersionSpec
from torchmatrix.environments.existing import Existing
from torchmatrix.environments.interpreters import minor_of
from torchmatrix.environments.stack import AsOf, Lock, Stack
from torchmatrix.plan.choices import Choice
from torchmatrix.plan.work import Check, Experiment, Work
from torchmatrix.worker.messages import Probe


@dataclass(eq=False)
class Cell:
    model: Model
    backend: Backend
    options: dict[str, Any]
    target: Target
    choices: dict[str, Choice]  # torch, then whichever of torchvision, python and pins were asked for
    existing: Existing | None = None
    axes: dict[str, str] = field(default_factory=dict)
    lock: Lock | None = None
    problem: Unavailable | HarnessError | None = None
    keeps_project_versions: bool = True
    work: Work = field(default_factory=Check)
    upgraded_from: str | None = None  # a cell's id
    context_for: list["Cell"] = field(default_factory=list)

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
        readable = f"{self.model.name[:60]}-{self.backend.name}-torch-{self.requested['torch'][:20]}"
        trial = [self.work.description, self.lock and self.lock.key, self.probe] if self.is_trial else None
        unique = digest(self.line, self.requested, *filter(None, [self.environment, self.upgraded_from, trial]))[:6]
        return re.sub(r"[^A-Za-z0-9_.-]+", "_", f"{readable}-{unique}")

    @property
    def line(self) -> tuple[str, ...]:
        return line_of(self.model.name, self.backend.name, self.options, self.target.name)

    @property
    def versions(self) -> dict[str, str]:
        """Everything installed, and Python, as far as they are known yet."""
        if self.lock:
            return {**self.lock.packages, "python": self.lock.python}
        return {name: choice.version for name, choice in self.choices.items() if choice.version}

    @property
    def requirements(self) -> tuple[str, ...]:
        chosen = {*RELEASED_WITH_TORCH, *self.choices}
        project = (
            text if self.keeps_project_versions and package_name(text) not in chosen else _any_version(text)
            for text in self.model.project_requirements
        )
        return (*self.backend.requirements_for(self.torch, self.options), *self.model.requirements, *project)

    @property
    def torch(self) -> str:
        return self.choices["torch"].version or "0"

    @property
    def indirect_pins(self) -> set[str]:
        """Pinned packages that neither the back end nor the model asks for by name."""
        return set(self.choices) - {*OWN_AXES, *map(package_name, self.requirements)}

    def stack(self, as_of: AsOf, without: set[str] | None = None) -> Stack:
        left_out = {"python", *(without or ())}
        pins = [(name, c.version) for name, c in self.choices.items() if c.version and name not in left_out]
        package = self.backend.package_for(self.torch, self.options)
        return Stack(tuple(pins), self.requirements, package, as_of, self.backend.pythons_for(self.torch, self.options))

    def is_in(self, selector: Selector, *, if_unknown: bool = False) -> bool:
        return selector.selects_line(self.model.name, self.backend, self.options, self.target.name) and all(
            any(self._has(name, spec, if_unknown) for spec in specs) for name, specs in selector.versions.items()
        )

    def may_be_in(self, selector: Selector) -> bool:
        """For `require:`, which a cell must not escape by having no lock to look in."""
        return self.is_in(selector, if_unknown=True)

    def _has(self, package: str, spec: VersionSpec, if_unknown: bool) -> bool:
        choice, version = self.choices.get(package), self.versions.get(package)
        if spec.text == LATEST and choice:
            return choice.newest
        if spec.text == NIGHTLY and choice:
            return choice.asked == NIGHTLY
        if choice and not version and not VersionSpec(choice.asked).is_open:
            version = choice.asked
        if not version:
            return if_unknown and not self.lock
        return spec.text != LATEST and spec.matches(Version(version))

    def rerun_command(self, more_flags: tuple[str, ...]) -> str:
        command = os.environ.get("TORCHMATRIX_RUN_AS", "torchmatrix run")
        by_path = self.backend.name not in built_in() and self.backend.name not in installed_plugins()
        backend = shown(self.backend.file) if by_path else self.backend.name
        words = [*command.split(), *more_flags, *self.model.flags, "--backend", backend]
        words += ["--target", self.target.name]
        if self.existing:
            return shlex.join([*words, "--python", str(self.existing.path), "--no-history", "--out", "reports/rerun"])
        held = [name for name, line in self.lock.exact.items() if "==" in line] if self.lock and self.lock.held else []
        for name, choice in (self.choices | {name: Choice("", self.versions[name]) for name in held}).items():
            version = exact_text(choice.version) if choice.version else choice.asked
            if name != "python":
                operator = "" if version[0] in "<>!~" else "=="
                words += [f"--{name}", version] if name in OWN_AXES else ["--pin", f"{name}{operator}{version}"]
        if self.lock:
            words += ["--python", minor_of(self.lock.python), "--as-of", str(self.lock.day or "today")]
        elif "python" in self.choices:
            words += ["--python", self.choices["python"].asked]
        return shlex.join([*words, "--no-cache", "--no-context", "--no-history", "--out", "reports/rerun"])


def _any_version(text: str) -> str:
    requirement = Requirement(text)
    requirement.specifier = SpecifierSet()
    return str(requirement)


def exact_text(version: str) -> str:
    """6.2 would mean the newest 6.2.x."""
    return f"{version}.0" if re.fullmatch(r"\d+\.\d+", version) else f"{version}.0.0" if version.isdigit() else version
