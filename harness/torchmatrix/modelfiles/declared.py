"""The versions that a project's pyproject.toml says it works with."""

from collections.abc import Iterator
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from torchmatrix.core.files import read_toml
from torchmatrix.modelfiles.lock_formats import poetry_specifier
from torchmatrix.modelfiles.pinned import requires_python
from torchmatrix.modelfiles.project_lock import PYTHONS, holds


def declared_ranges(root: Path) -> list[tuple[str, str]]:
    """Each package with its specifier, on this platform. Extras count too, and so does Python."""
    found = dict.fromkeys([*_declared(root), ("python", requires_python(root))])
    return [(name, specifier) for name, specifier in found if specifier]


def _declared(root: Path) -> Iterator[tuple[str, str | None]]:
    table = read_toml(root / "pyproject.toml")
    project = table.get("project", {})
    for listed in (project.get("dependencies", []), *project.get("optional-dependencies", {}).values()):
        for requirement in map(Requirement, listed):
            if any(holds(str(requirement.marker or ""), python, with_extras=True) for python in PYTHONS):
                yield (
                    canonicalize_name(requirement.name),
                    ",".join(sorted(map(str, requirement.specifier), reverse=True)),
                )
    for name, value in table.get("tool", {}).get("poetry", {}).get("dependencies", {}).items():
        for entry in value if isinstance(value, list) else [value]:
            constraint = entry.get("version") if isinstance(entry, dict) else entry
            if constraint and name != "python":
                yield canonicalize_name(name), poetry_specifier(constraint)
