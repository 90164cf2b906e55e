"""The versions that a project pins, and those that its pyproject.toml says it works with."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from torchmatrix.core.files import read_toml
from torchmatrix.modelfiles.locks.formats import LOCK_NAMES
from torchmatrix.modelfiles.locks.poetry_pdm import poetry_specifier
from torchmatrix.modelfiles.locks.project_lock import ProjectLock, holds, pythons_in, with_marker
from torchmatrix.modelfiles.projects import read_lock


def version_files(root: Path) -> dict[str, ProjectLock]:
    """The files that give versions, by their path from the root. The most exact come first."""
    listed = sorted([*root.glob("requirements*.txt"), *root.glob("requirements/*.txt")], key=lambda p: len(str(p)))
    paths = [*(root / name for name in LOCK_NAMES), *listed, root / "pyproject.toml", *root.glob("environment.y*ml")]
    return {str(path.relative_to(root)): read_lock(path) for path in paths if path.is_file()}


def pinned_version(lock: ProjectLock, package: str) -> str | None:
    """The package's pinned version, for the newest Python that the lock gives one for."""
    for python in reversed(lock.pythons):
        for specifier in sorted(entry.specifier.partition("+")[0] for entry in lock.on(python).get(package, ())):
            if specifier.startswith(("==", "~=")) and "," not in specifier:
                return specifier.lstrip("=~").removesuffix(".*")
    return None


def requires_python(root: Path) -> str | None:
    table = read_toml(root / "pyproject.toml")
    if declared := table.get("project", {}).get("requires-python"):
        return str(declared)
    if not (by_poetry := table.get("tool", {}).get("poetry", {}).get("dependencies", {}).get("python")):
        return None
    return poetry_specifier(by_poetry)


@dataclass(frozen=True)
class Declared:
    package: str
    specifier: str
    pythons: tuple[str, ...]  # those that it is declared for


def declared_ranges(root: Path) -> list[Declared]:
    """The ranges for this platform, Python's among them: each alone, and narrowed by each extra."""
    allowed = requires_python(root) or ""
    main, *extras = _requirement_lists(root)
    found: dict[tuple[str, str], list[str]] = {}
    for listed in (main, *([*main, *extra] for extra in extras)):
        for python in pythons_in(allowed):
            for package, specifier in _ranges_on(python, listed).items():
                found.setdefault((package, specifier), []).append(python)
    ranges = [Declared(*key, tuple(dict.fromkeys(pythons))) for key, pythons in found.items()]
    return [one for one in (*ranges, Declared("python", allowed, pythons_in(allowed))) if one.specifier]


def _ranges_on(python: str, listed: list[str]) -> dict[str, str]:
    ranges: dict[str, SpecifierSet] = {}
    for requirement in map(Requirement, listed):
        if holds(str(requirement.marker or ""), python):
            name = canonicalize_name(requirement.name)
            ranges[name] = ranges.get(name, SpecifierSet()) & requirement.specifier
    return {name: ",".join(sorted(map(str, specifiers), reverse=True)) for name, specifiers in ranges.items()}


def _requirement_lists(root: Path) -> list[list[str]]:
    """The project's own requirements, and then each extra's."""
    table = read_toml(root / "pyproject.toml")
    project, by_poetry = table.get("project", {}), table.get("tool", {}).get("poetry", {}).get("dependencies", {})
    own = [*project.get("dependencies", []), *_from_poetry(by_poetry)]
    return [own, *project.get("optional-dependencies", {}).values()]


def _from_poetry(dependencies: dict[str, Any]) -> Iterator[str]:
    for name, value in dependencies.items():
        for entry in value if isinstance(value, list) else [value]:
            keys = entry if isinstance(entry, dict) else {"version": entry}
            if name != "python" and "version" in keys:
                markers = [f"({keys['markers']})"] if "markers" in keys else []
                markers += [f"sys_platform == '{keys['platform']}'"] if "platform" in keys else []
                pythons = SpecifierSet(poetry_specifier(keys.get("python", "*")) or "")
                markers += [f"python_full_version {one.operator} '{one.version}'" for one in pythons]
                yield with_marker(name + (poetry_specifier(keys["version"]) or ""), " and ".join(markers))
