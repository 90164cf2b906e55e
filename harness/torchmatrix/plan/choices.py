"""Turns the versions that were asked for into releases."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from packaging.version import Version

from torchmatrix.config.backends import backend_packages
from torchmatrix.core.errors import HarnessError, Unavailable, UsageError, suggest
from torchmatrix.core.packages import package_of
from torchmatrix.core.versions import LATEST, LOCKED, NIGHTLY, VersionSpec, line
from torchmatrix.environments.index.releases import Project
from torchmatrix.environments.pythons.interpreters import minor_of
from torchmatrix.environments.stack import AsOf
from torchmatrix.environments.toolbox import Toolbox
from torchmatrix.modelfiles.locks.project_lock import Locked, ProjectLock


@dataclass(frozen=True)
class Choice:
    """One value on a version axis."""

    asked: str
    version: str | None = None
    problem: Unavailable | HarnessError | None = None
    newest: bool = False  # what `latest` gives
    selected: bool = True  # False: an older version from matrix.yaml, there only to compare with


def choices_for(
    axis: str,
    specs: Sequence[VersionSpec],
    as_of: AsOf,
    tools: Toolbox,
    lock: ProjectLock | None = None,
    python: str | None = None,
) -> list[Choice]:
    package, tools = package_of(axis), tools.for_project(lock)

    def resolve(spec: VersionSpec) -> list[Version]:
        if spec.text == LOCKED:
            return [_locked_release(package, lock, python, tools)]
        return _pythons(spec, tools) if package == "python" else _releases(package, spec, as_of, tools)

    found, newest = [], []
    with contextlib.suppress(Unavailable, HarnessError):
        newest = resolve(VersionSpec(LATEST)) if specs else []
    for spec in specs:
        try:
            for version in resolve(spec):
                # Each line of a range keeps its own name as the range grows.
                asked = "{}.{}".format(*line(version)) if spec.spans_lines else spec.text
                found.append(Choice(asked, str(version), newest=version in newest))
        except (Unavailable, HarnessError) as problem:
            found.append(Choice(spec.text, problem=problem, newest=spec.text == LATEST))
    return found


def one_release(package: str, spec: VersionSpec, as_of: AsOf, tools: Toolbox, lock: ProjectLock | None = None) -> str:
    """The newest that the user can have meant."""
    choice = choices_for(package, [spec], as_of, tools, lock)[-1]
    if not choice.version:
        raise choice.problem if isinstance(choice.problem, HarnessError) else UsageError(str(choice.problem))
    return choice.version


def locked_choice(package: str, lock: ProjectLock, python: str | None, tools: Toolbox) -> Choice:
    """A lock file may have other versions for other Pythons."""
    return choices_for(package, [VersionSpec(LOCKED)], "today", tools, lock, python)[0]


def _locked_release(package: str, lock: ProjectLock | None, named_python: str | None, tools: Toolbox) -> Version:
    """The one for the newest Python that it has a wheel for."""
    if not lock:
        raise UsageError(f"`{package}: locked` needs a lock file. Name one under `requirements:`, or with --with.")
    chosen = named_python or lock.usual_python
    pythons = [chosen] if chosen else lock.pythons
    found = []
    for python in (one for known in tools.interpreters.known for one in pythons if minor_of(one) == known):
        entries = [entry for entry in lock.on(python).get(package, ()) if entry.specifier.startswith("==")]
        if entries[1:]:
            raise UsageError(lock.no_choice_among(entries))
        if entries:
            found.append(_release_of(entries[0], python, tools))
            if tools.index.project(package).versions[found[-1]].supports(python):
                return found[-1]
    if not found:
        raise UsageError(f"{lock.label} pins no {package} for this platform. Name a version in place of `locked`.")
    return found[0]


def _release_of(entry: Locked, python: str, tools: Toolbox) -> Version:
    """For a build such as +cpu that no index has, the plain release stands in."""
    version, known = entry.specifier.lstrip("="), tools.index.project(entry.name).versions
    if entry.is_a_torch_build and not tools.index.sources.has_build(entry, python):
        version = Version(version).public
        if Version(version) in known:
            return Version(version)
    elif (entry.files or entry.url) and entry.version and Version(version) in known:
        return Version(version)
    spec = VersionSpec.parse(version if "*" in version or "+" in version else exact_text(version))
    return _releases(entry.name, spec, "today", tools)[-1]


def exact_text(version: str) -> str:
    """6.2 would mean the newest 6.2.x."""
    return f"{version}.0" if re.fullmatch(r"\d+\.\d+", version) else f"{version}.0.0" if version.isdigit() else version


def nearest_older(selected: Sequence[Choice], listed: Sequence[Choice]) -> set[str]:
    """For each selected version, the nearest older one listed, unless that is selected too."""
    chosen = {Version(choice.version) for choice in selected if choice.version}
    known = chosen | {Version(choice.version) for choice in listed if choice.version}
    nearest = {max((other for other in known if other < version), default=None) for version in chosen}
    return {str(version) for version in nearest - chosen if version}


def _pythons(spec: VersionSpec, tools: Toolbox) -> list[Version]:
    known = tools.interpreters.known
    if spec.is_exact and "{}.{}".format(*line(Version(spec.text))) in known:
        return [Version(spec.text)]
    if versions := spec.choose(map(Version, known)):
        return versions
    raise Unavailable(f"There is no Python {spec}. The newest is {known[0]}.")


def _releases(package: str, spec: VersionSpec, as_of: AsOf, tools: Toolbox) -> list[Version]:
    project = tools.index.project(package)
    if project.only_locked and not any(spec.is_exact and spec.matches(version) for version in project.versions):
        raise HarnessError(project.only_locked)
    if not project.versions:
        if package in ("torch", "torchvision"):
            raise HarnessError(f"Your package index has no {package}. Check your index settings.")
        raise UsageError(f"The pinned package `{package}` is not in the index. {_likely_package(package)}")
    releases = project.releases
    if isinstance(as_of, date):
        if package == "torch" and not project.dated:
            raise UsageError("--as-of needs upload times, which your index lacks. Use today, and pins.")
        if spec.is_open:
            releases = [release for release in releases if not release.day or release.day <= as_of]
    if spec.text == NIGHTLY:
        releases = [r for r in project.versions.values() if r.version.is_devrelease and r.wheels and not r.yanked]
        if not releases:
            raise Unavailable(f"No index has a nightly {package}. Name the one that does under `indexes:`.")
    # Naming a version in full reaches yanked ones and pre-releases too.
    candidates = list(project.versions.values()) if spec.is_exact else releases
    preferred = {release.version for release in candidates if release.preferred}
    # 2.6.0 means 2.6.0+cpu, if that is the only build with a wheel here.
    for among in ([release for release in candidates if release.wheels], candidates):
        if versions := spec.choose([release.version for release in among], preferred):
            return versions
    unusable = [str(version) for version in sorted(project.versions) if spec.matches(version)]
    if unusable:
        raise Unavailable(
            f"{package} {spec} has no release here: {', '.join(unusable[-3:])} is yanked, a pre-release, "
            "after the --as-of date or without a wheel for this platform."
        )
    lines = list(dict.fromkeys("{}.{}".format(*line(release.version)) for release in releases))
    said = f"There is no {package} {spec}. The newest lines are {', '.join(lines[-25:]) or 'none'}."
    if _was_never_released(spec, project):
        raise UsageError(f"{said} Correct the version, or name the index that has it.")
    raise Unavailable(said)


def _was_never_released(spec: VersionSpec, project: Project) -> bool:
    """A later version may be yet to come, and a local build or a pre-release may be on another index."""
    if spec.is_open or not project.releases:
        return False
    wanted = Version(spec.text)
    return not wanted.local and not wanted.is_prerelease and wanted < project.releases[-1].version


def _likely_package(name: str) -> str:
    known = {"numpy", "onnx", "onnxscript", "protobuf", "torch", "torchvision"}
    hint = suggest(name, known | set(backend_packages()))
    return hint if hint.startswith("Did") else "Check its spelling."
