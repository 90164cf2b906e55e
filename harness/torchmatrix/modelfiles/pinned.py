"""The versions that a project has pinned, from its lock files and requirements."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from torchmatrix.modelfiles.projects import parse_needs, read_toml

_CONDA_NAMES = {"pytorch": "torch"}
_ANY_PYTHON = [{"python_version": f"3.{minor}", "python_full_version": f"3.{minor}.9"} for minor in range(7, 25)]


def pinned_versions(root: Path) -> dict[str, tuple[str | None, str]]:
    """For each package that is named: its version if one is pinned, and the file that says so. Locks come first."""
    found: dict[str, tuple[str | None, str]] = {}
    for file, name, version in _mentions(root):
        name = canonicalize_name(name)
        if name not in found or (version and not found[name][0]):
            found[name] = public_version(version), file
    return found


def versions_in(path: Path) -> dict[str, set[str]]:
    """For each package, the specifiers that the file gives it on this platform. Several are alternatives."""
    found: dict[str, set[str]] = {}
    for name, specifier in _mentioned_in(path):
        if specifier:
            found.setdefault(canonicalize_name(name), set()).add(re.sub(r"\+[\w.]+", "", specifier))
    return found


def public_version(version: str | None) -> str | None:
    """Without +cu118 and the like, which only an index of their own has."""
    with contextlib.suppress(InvalidVersion):
        return Version(version or "").public
    return None


def _mentions(root: Path) -> Iterator[tuple[str, str, str | None]]:
    listed = sorted([*root.glob("requirements*.txt"), *root.glob("requirements/*.txt")], key=lambda p: len(str(p)))
    locks = [root / name for name in ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml")]
    for path in filter(Path.is_file, [*locks, *listed, root / "pyproject.toml", *root.glob("environment.y*ml")]):
        yield from ((str(path.relative_to(root)), name, _named_version(text)) for name, text in _mentioned_in(path))


def _named_version(specifier: str) -> str | None:
    return next(iter(re.findall(r"[=~]=+([\w.+!]*\w)", specifier)), None)


def _mentioned_in(path: Path) -> Iterator[tuple[str, str]]:
    if path.suffix in (".yml", ".yaml"):
        for line in _conda_dependencies(path):
            if parts := re.match(r"(?:[\w-]+::)?([\w.-]+)\s*(?:(==?)\s*(\d+(?:\.\d+)*))?", line):
                any_patch = ".*" if parts[2] == "=" else ""
                specifier = f"=={parts[3]}{any_patch}" if parts[3] else ""
                yield _CONDA_NAMES.get(parts[1], parts[1]), specifier
    elif path.suffix == ".lock" or path.name.startswith("pylock."):
        table = read_toml(path)
        for entry in table.get("package") or table.get("packages") or ():
            yield entry["name"], f"=={entry['version']}" if "version" in entry else ""
    else:
        for requirement in map(Requirement, parse_needs(str(path), path.parent).packages):
            marker = requirement.marker
            if not marker or any(marker.evaluate(python) for python in _ANY_PYTHON):
                yield requirement.name, str(requirement.specifier)


def _conda_dependencies(path: Path) -> list[str]:
    try:
        listed = yaml.safe_load(path.read_bytes()).get("dependencies") or []
        return [str(line) for item in listed for line in (item.get("pip", ()) if isinstance(item, dict) else [item])]
    except (yaml.YAMLError, AttributeError, TypeError):
        raise ValueError(f"{path} is not a conda environment file in valid YAML.") from None
