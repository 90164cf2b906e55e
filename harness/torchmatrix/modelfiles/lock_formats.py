"""Reads the lock files of uv, Poetry and PDM, pylock.toml, and conda's environment.yml."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit, urlunsplit

import yaml
from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from torchmatrix.core.files import read_toml, shown
from torchmatrix.modelfiles.project_lock import PYTHONS, Locked, ProjectLock, pythons_in, pythons_where, with_marker

LOCK_NAMES = ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml")
_CONDA_NAMES = {"pytorch": "torch", "pytorch-cpu": "torch", "pytorch-gpu": "torch"}
_LOCAL_SOURCES = ("editable", "virtual", "directory")

Table = dict[str, Any]


def is_toml_lock(path: Path) -> bool:
    """Some tools call a list of requirements NAME.lock."""
    has_tables = path.suffix == ".lock" and re.search(rb"(?m)^(\[\[package|package = )", path.read_bytes())
    return path.name in LOCK_NAMES or bool(has_tables) or (path.suffix == ".toml" and path.name != "pyproject.toml")


def read_toml_lock(path: Path) -> ProjectLock:
    table = read_toml(path)
    if "lock-version" in table:
        read = _from_pylock
    elif "lock_version" in table.get("metadata", {}):
        read = _from_pdm
    elif "metadata" in table:
        read = _from_poetry
    elif "package" in table:
        read = _from_uv
    else:
        raise ValueError(f"{shown(path)} lists no package. Name a lock file of uv, Poetry or PDM, or a pylock.toml.")
    try:
        lock = read(shown(path), table)
        for entry in lock.entries:  # now, so that a damaged one is a mistake in this file
            SpecifierSet(entry.specifier)
            Marker(entry.marker or "extra == ''")
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise ValueError(
            f"{shown(path)} is damaged ({type(error).__name__}: {error}). Lock the project again."
        ) from None
    return lock


def _exactly(entry: Table) -> str:
    return f"=={entry['version']}" if "version" in entry else ""


def _any_of(markers: list[str]) -> str:
    return " or ".join(f"({marker})" for marker in markers)


def _url(address: str, subdirectory: str | None) -> str:
    return f"{address}#subdirectory={subdirectory}" if subdirectory else address


def _from_uv(label: str, table: Table) -> ProjectLock:
    local = {entry["name"]: entry for entry in table["package"] if _folder_of(entry)}
    entries = [
        Locked(entry["name"], _exactly(entry), _any_of(entry.get("resolution-markers", [])), _uv_url(entry))
        for entry in table["package"]
        if entry["name"] not in local
    ]
    roots = [name for name, entry in local.items() if _folder_of(entry) == "."]
    is_a_bare_workspace = not any(local[name].get("dependencies") for name in roots)
    direct = (text for name in (local if is_a_bare_workspace else roots) for text in _uv_needs(name, [], local, set()))
    overrides = table.get("manifest", {}).get("overrides", [])
    return ProjectLock(
        label,
        tuple(entries),
        pythons_in(table.get("requires-python", "")),
        direct=tuple(dict.fromkeys(direct)),
        local_folders=tuple(map(_folder_of, local.values())),
        overrides=tuple(
            with_marker(one["name"] + one.get("specifier", ""), one.get("marker", "")) for one in overrides
        ),
    )


def _folder_of(entry: Table) -> str:
    return next((entry["source"][kind] for kind in _LOCAL_SOURCES if kind in entry.get("source", {})), "")


def _uv_url(entry: Table) -> str:
    source = entry.get("source", {})
    if "git" not in source:
        return _url(source.get("url", ""), source.get("subdirectory"))
    parts = urlsplit(source["git"])
    repository = urlunsplit(parts._replace(query="", fragment=""))
    return _url(f"git+{repository}@{parts.fragment}", parse_qs(parts.query).get("subdirectory", [None])[0])


def _uv_needs(name: str, extras: list[str], local: dict[str, Table], visited: set[str]) -> Iterator[str]:
    """What a package of the workspace needs from an index, also through its neighbours."""
    if (key := f"{name}{extras}") in visited:
        return
    visited.add(key)
    optional = local[name].get("optional-dependencies", {})
    for needed in [*local[name].get("dependencies", []), *(one for extra in extras for one in optional.get(extra, []))]:
        its_extras = needed.get("extra", [])
        if needed["name"] in local:
            yield from _uv_needs(needed["name"], its_extras, local, visited)
        else:
            spelled = needed["name"] + (f"[{','.join(its_extras)}]" if its_extras else "")
            # A marker on an extra chooses among conflicting builds, and the package is needed either way.
            yield with_marker(spelled, "" if "extra" in needed.get("marker", "") else needed.get("marker", ""))


def _from_poetry(label: str, table: Table) -> ProjectLock:
    from poetry.core.constraints.version import Version, parse_constraint

    entries, folders = [], []
    for entry in table.get("package", []):
        source, markers = entry.get("source", {}), entry.get("markers", "")
        if source.get("type") == "directory":
            folders.append(source["url"])
            continue
        url = source["url"] if source.get("type") == "url" else ""
        if source.get("type") == "git":
            url = f"git+{source['url']}@{source['resolved_reference']}"
        marker = _any_of(list(markers.values())) if isinstance(markers, dict) else markers  # by group
        name = canonicalize_name(entry["name"])
        entries.append(Locked(name, _exactly(entry), marker, url and _url(url, source.get("subdirectory"))))
    constraint = parse_constraint(table["metadata"].get("python-versions", "*"))
    pythons = pythons_where(lambda python: constraint.allows(Version.parse(python)))
    return ProjectLock(label, tuple(entries), pythons, local_folders=tuple(folders))


def poetry_specifier(constraint: str) -> str | None:
    """^2.1 is >=2.1,<3.0. None for alternatives, which a standard specifier cannot hold."""
    from poetry.core.constraints.version import parse_constraint

    text = str(parse_constraint(constraint))
    if "||" in text:
        return None
    return "" if text == "*" else f"=={text}" if text[0].isdigit() else text


def _from_pdm(label: str, table: Table) -> ProjectLock:
    entries, folders = [], []
    for entry in table.get("package", []):
        if "path" in entry:
            folders.append(entry["path"])
            continue
        url = f"git+{entry['git']}@{entry['revision']}" if "git" in entry else entry.get("url", "")
        name = canonicalize_name(entry["name"])
        entries.append(Locked(name, _exactly(entry), entry.get("marker", ""), _url(url, entry.get("subdirectory"))))
    targets = [pythons_in(target.get("requires_python", "")) for target in table["metadata"].get("targets", [{}])]
    pythons = tuple(python for python in PYTHONS if any(python in target for target in targets))
    return ProjectLock(label, tuple(entries), pythons, local_folders=tuple(folders))


def _from_pylock(label: str, table: Table) -> ProjectLock:
    entries, folders = [], []
    for entry in table.get("packages", []):
        if "directory" in entry:
            folders.append(entry["directory"]["path"])
            continue
        origin = entry.get("vcs") or entry.get("archive") or {}
        url = f"git+{origin['url']}@{origin['commit-id']}" if "vcs" in entry else origin.get("url", "")
        url = url and _url(url, origin.get("subdirectory"))
        entries.append(Locked(entry["name"], _exactly(entry), entry.get("marker", ""), url))
    return ProjectLock(
        label, tuple(entries), pythons_in(table.get("requires-python", "")), local_folders=tuple(folders)
    )


def read_conda_environment(path: Path, read_included: Callable[[Path], Iterable[str]]) -> ProjectLock:
    """Only its pip section says what to install, since a conda package's name may be a stranger's on an index."""
    try:
        listed = yaml.safe_load(path.read_bytes())["dependencies"] or []
        from_pip = [str(line) for item in listed if isinstance(item, dict) for line in item.get("pip") or ()]
        from_conda = list(filter(None, (_from_conda(str(item)) for item in listed if not isinstance(item, dict))))
    except (yaml.YAMLError, LookupError, TypeError):
        raise ValueError(f"{shown(path)} is not a conda environment file in valid YAML.") from None
    included = (re.fullmatch(r"(?:-r|--requirement)[ =]*(?:file:)?(.+)", line) for line in list(from_pip))
    from_pip += [line for file in included if file for line in read_included(path.parent / file[1])]
    requirements = [Requirement(line) for line in from_pip if re.match(r"\w[\w.\[\],-]*\s*($|[<>=!~;@])", line)]
    by_pip = list(map(from_requirement, requirements))
    entries = [*by_pip, *(entry for entry in from_conda if entry.name not in {"python", *(e.name for e in by_pip)})]
    lock = ProjectLock(shown(path), tuple(entries), direct=tuple(map(str, requirements)))
    python = next((entry.specifier for entry in from_conda if entry.name == "python"), "")
    pythons = pythons_in(python)
    return dataclasses.replace(lock, pythons=pythons, usual_python=pythons[0] if len(pythons) == 1 else None)


def _from_conda(line: str) -> Locked | None:
    """`numpy=1.22` is any 1.22.x, and `numpy=1.22.0=py39_0` names a build too."""
    parts = re.match(r"(?:[\w/-]+::)?(\w[\w.-]*)\s*(?:(=?=?)\s*(\d+(?:\.\d+)*)(\.?\*)?(?![\w.])|([<>!].*))?", line)
    if not parts:
        return None
    name, operator, version, star, bounds = parts.groups("")
    is_a_line = star or (operator == "=" and version.count(".") < 2)
    specifier = f"=={version}{'.*' if is_a_line else ''}" if version else ""
    if re.fullmatch(r"([<>!]=?\s*[\d.]+,?\s*)+", bounds):
        specifier = bounds
    return Locked(_CONDA_NAMES.get(name, canonicalize_name(name)), specifier)


def from_requirement(requirement: Requirement) -> Locked:
    marker = str(requirement.marker or "")
    return Locked(canonicalize_name(requirement.name), str(requirement.specifier), marker, requirement.url or "")
