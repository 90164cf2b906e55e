"""Reads the locks of Poetry and PDM. Their own exports need the tool itself and every index, and refuse older locks."""

import dataclasses
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from torchmatrix.core.files import read_toml
from torchmatrix.modelfiles.locks.project_lock import (
    PUBLIC,
    PYTHONS,
    LocalPackage,
    Locked,
    LockedFile,
    ProjectIndex,
    ProjectLock,
    Subset,
    Table,
    address,
    all_of,
    any_of,
    commit_address,
    file_name,
    index_at,
    pythons_in,
    pythons_where,
    within,
)

_POETRY_MAIN, _PDM_MAIN = "main", "default"
_ARCHIVES = (".whl", ".tar.gz", ".zip", ".tar.bz2")
_NEVER = "python_version < '0'"


class NeedsItsProject(Exception):
    """An older lock lacks its pyproject.toml, which alone says which packages are for development."""


class _Need(NamedTuple):
    """An edge of an older lock's graph."""

    name: str
    extras: frozenset[str]
    marker: str
    versions: frozenset[str] | None = None  # the locked ones that satisfy it


def read_poetry_lock(table: Table, folder: Path, subset: Subset) -> ProjectLock:
    from poetry.core.constraints.version import Version, parse_constraint

    packages, sources = table.get("package", []), _project_table(folder, "poetry").get("source", [])
    for package in packages:  # until format 2.0, they were listed apart
        package.setdefault("files", table["metadata"].get("files", {}).get(package["name"], []))
    if all("groups" in package for package in packages):
        markers = list(map(_poetry_marker, packages))
        groups: set[str] = {canonicalize_name(name) for package in packages for name in package["groups"]}
    else:
        markers, groups = _walk_poetry(packages, folder)
    constraint = parse_constraint(table["metadata"].get("python-versions", "*"))
    entries, local = [], []
    for package, marker in zip(packages, markers, strict=True):
        if (source := package.get("source", {})).get("type") == "directory":
            local.append(LocalPackage(canonicalize_name(package["name"]), source["url"], package["version"], marker))
        else:
            entries.append(_poetry_entry(package, marker, folder))
    return ProjectLock(
        "",
        tuple(entries),
        pythons_where(lambda python: constraint.allows(Version.parse(python))),
        local=tuple(local),
        indexes=tuple(
            ProjectIndex(address(source["url"], folder), source["name"], _is_asked_late(source))
            for source in sources
            if "url" in source
        ),
        subset=Subset(subset.extras, subset.groups | {_POETRY_MAIN}),
        extras=frozenset(map(canonicalize_name, table.get("extras", {}))),
        groups=frozenset(groups),
    )


def _is_asked_late(source: Table) -> bool:
    """Whether Poetry asks it only for what the usual indexes lack, or what is locked to it."""
    return source.get("priority") in ("explicit", "supplemental", "secondary") or bool(source.get("secondary"))


def _poetry_marker(package: Table) -> str:
    written = package.get("markers", "")
    by_group = {name: written.get(name, "") if isinstance(written, dict) else written for name in package["groups"]}
    return any_of([all_of([_in_group(name), _on_extras(marker)]) for name, marker in by_group.items()])


def _poetry_entry(package: Table, marker: str, folder: Path) -> Locked:
    source = package.get("source", {})
    entry = Locked(canonicalize_name(package["name"]), f"=={package['version']}", marker, files=_files(package, folder))
    match source.get("type"):
        case "git":
            url = commit_address(source["url"], source["resolved_reference"], source.get("subdirectory"))
            return dataclasses.replace(entry, url=url, files=())
        case "url" | "file":
            return _archive(entry, address(source["url"], folder), source.get("subdirectory"))
        case "legacy":
            return dataclasses.replace(entry, index=index_at(source["url"], folder))
    return entry


def _walk_poetry(packages: Sequence[Table], folder: Path) -> tuple[list[str], set[str]]:
    """Each package's marker, and the project's groups."""
    from poetry.core.constraints.version import Version
    from poetry.core.factory import Factory
    from poetry.core.packages.dependency import Dependency

    def need(dependency: Dependency, *conditions: str) -> _Need:
        own = dependency.marker.without_extras()
        same = (one["version"] for one in packages if canonicalize_name(one["name"]) == dependency.name)
        versions = frozenset(version for version in same if dependency.constraint.allows(Version.parse(version)))
        marker = all_of([*conditions, "" if own.is_any() else _NEVER if own.is_empty() else str(own)])
        return _Need(dependency.name, frozenset(dependency.extras), marker, versions)

    def needs_of(package: Table) -> Iterator[tuple[str | None, _Need]]:
        extras = {
            extra: {re.split(r"[^\w.-]", text)[0] for text in texts}
            for extra, texts in package.get("extras", {}).items()
        }
        for name, written in package.get("dependencies", {}).items():
            for one in written if isinstance(written, list) else [written]:
                keys = one if isinstance(one, dict) else {"version": one}
                plain = {key: keys[key] for key in ("version", "markers", "python", "extras") if key in keys}
                edge = need(Factory.create_dependency(name, {"version": "*"} | plain))
                if not keys.get("optional"):
                    yield None, edge
                    continue
                for extra, names in extras.items():
                    if canonicalize_name(name) in map(canonicalize_name, names):
                        yield canonicalize_name(extra), edge

    _check_project_in(folder)
    try:
        project = Factory().create_poetry(folder).package
    except RuntimeError as error:
        raise NeedsItsProject(str(error)) from None
    groups, roots = project.dependency_group_names(include_optional=True), []
    for group in groups:
        for dependency in project.dependency_group(group).dependencies_for_locking:
            extras = any_of([f"'{extra}' in extras" for extra in dependency.in_extras])
            roots.append(need(dependency, _in_group(group), extras))
    return _markers_by_walking(packages, roots, [list(needs_of(package)) for package in packages]), set(groups)


def _check_project_in(folder: Path) -> None:
    if not (folder / "pyproject.toml").is_file():
        raise NeedsItsProject("There is none beside it.")


def _markers_by_walking(
    packages: Sequence[Table], roots: Iterable[_Need], edges: Sequence[Sequence[tuple[str | None, _Need]]]
) -> list[str]:
    """Each package's marker, which holds where all those along some path to it do. An edge may be an extra's."""
    places: dict[str, list[int]] = {}
    for place, package in enumerate(packages):
        places.setdefault(canonicalize_name(package["name"]), []).append(place)
    paths: dict[tuple[int, str | None], list[frozenset[str]]] = {}
    waiting = [(need, frozenset[str]()) for need in roots]
    while waiting:
        need, before = waiting.pop(0)
        path = before | {need.marker} - {""}
        for place in places.get(need.name, ()):
            if need.versions and packages[place]["version"] not in need.versions:
                continue
            for extra in (None, *need.extras):
                known = paths.setdefault((place, extra), [])
                if not any(shorter <= path for shorter in known):
                    known.append(path)
                    waiting += [(edge, path) for owner, edge in edges[place] if owner == extra]
    found = (paths.get((place, None)) for place in range(len(packages)))
    return [any_of([all_of(sorted(path)) for path in known]) if known else _NEVER for known in found]


def read_pdm_lock(table: Table, folder: Path, subset: Subset) -> ProjectLock:
    # PDM knows extras and development groups by one kind of name.
    packages, metadata = table.get("package", []), table["metadata"]
    for package in packages:  # until format 4.3, they were listed apart
        package.setdefault("files", metadata.get("files", {}).get(f"{package['name']} {package.get('version')}", []))
    if all("groups" in package for package in packages):
        markers = [all_of([one.get("marker", ""), any_of(list(map(_in_pdm_group, one["groups"])))]) for one in packages]
        names = {name for package in packages for name in package["groups"]}
    else:
        markers, names = _walk_pdm(packages, folder)
    groups = frozenset(map(canonicalize_name, [*names, *metadata.get("groups", [])]))
    entries, local = [], []
    for package, marker in zip(packages, markers, strict=True):
        place = _local_path(package, folder)
        if place and not place.endswith(_ARCHIVES):
            local.append(LocalPackage(canonicalize_name(package["name"]), place, package.get("version", ""), marker))
        elif not package.get("extras"):  # such an entry only adds dependencies to the plain one
            entries.append(_pdm_entry(package, marker, place, folder))
    targets = [pythons_in(target.get("requires_python", "")) for target in metadata.get("targets", [{}])]
    return ProjectLock(
        "",
        tuple(entries),
        tuple(python for python in PYTHONS if any(python in target for target in targets)),
        local=tuple(local),
        indexes=tuple(_pdm_index(source, folder) for source in _project_table(folder, "pdm").get("source", [])),
        subset=Subset(subset.extras, subset.groups | {_PDM_MAIN}),
        extras=groups,
        groups=groups,
    )


def _pdm_entry(package: Table, marker: str, path: str | None, folder: Path) -> Locked:
    specifier = f"=={package['version']}" if "version" in package else ""
    entry = Locked(canonicalize_name(package["name"]), specifier, marker, files=_files(package, folder))
    if "git" in package:
        url = commit_address(os.path.expandvars(package["git"]), package["revision"], package.get("subdirectory"))
        return dataclasses.replace(entry, url=url, files=())
    if place := path or package.get("url"):
        return _archive(entry, address(os.path.expandvars(place), folder), package.get("subdirectory"))
    return dataclasses.replace(entry, index=None if entry.files else PUBLIC)  # PDM does not record it


def _local_path(package: Table, folder: Path) -> str | None:
    written = package.get("path") or package.get("url", "")
    if "PROJECT_ROOT" in written or "{root:uri}" in written:
        return "." + unquote(re.split(r"PROJECT_ROOT(?:\}|%7D)?|\{root:uri\}", written)[1])
    if written.startswith("file:"):
        return os.path.relpath(unquote(urlsplit(written).path), folder)
    return package.get("path")


def _pdm_index(source: Table, folder: Path) -> ProjectIndex:
    url = os.path.expandvars(source.get("url", "").replace("/${PROJECT_ROOT}", str(folder)))
    is_flat = source.get("type") == "find_links"
    return ProjectIndex(address(url, folder), source["name"], is_flat or bool(source.get("include_packages")), is_flat)


def _walk_pdm(packages: Sequence[Table], folder: Path) -> tuple[list[str], set[str]]:
    """Each package's marker, and the project's groups."""

    def need(text: str, *conditions: str) -> _Need:
        if "file:" in text:  # a local one, which may be editable and name no package
            text = re.split(r"[^\w.\[\],-]", text.rpartition("#egg=")[2].removeprefix("-e "))[0]
        requirement = Requirement(text)
        marker = all_of([*conditions, str(requirement.marker or "")])
        return _Need(canonicalize_name(requirement.name), frozenset(requirement.extras), marker)

    _check_project_in(folder)
    table = read_toml(folder / "pyproject.toml")
    project = table.get("project", {})
    lists = {_PDM_MAIN: project.get("dependencies", []), **project.get("optional-dependencies", {})}
    lists |= _project_table(folder, "pdm").get("dev-dependencies", {}) | table.get("dependency-groups", {})
    roots = [
        need(text, _in_pdm_group(name)) for name, texts in lists.items() for text in texts if isinstance(text, str)
    ]
    edges = [
        [(extra, need(text)) for extra in one.get("extras") or [None] for text in one.get("dependencies", [])]
        for one in packages
    ]
    return _markers_by_walking(packages, roots, edges), set(lists)


def _project_table(folder: Path, tool: str) -> Table:
    table: Table = read_toml(folder / "pyproject.toml").get("tool", {}).get(tool, {})
    return table


def _files(package: Mapping[str, list[Table]], folder: Path) -> tuple[LockedFile, ...]:
    return tuple(
        LockedFile(
            file.get("file") or file_name(file["url"]),
            file["hash"],
            file.get("url", "") and address(file["url"], folder),
        )
        for file in package["files"]
    )


def _archive(entry: Locked, url: str, subdirectory: str | None) -> Locked:
    file = LockedFile(file_name(url), entry.files[0].hash if entry.files else "", url)
    return dataclasses.replace(entry, url=within(url, subdirectory), files=(file,))


def _in_group(name: str) -> str:
    return f"'{canonicalize_name(name)}' in dependency_groups"


def _in_pdm_group(name: str) -> str:
    return f"{_in_group(name)} or '{canonicalize_name(name)}' in extras"


def _on_extras(marker: str) -> str:
    """Rewrites Poetry's marker as a standard one. Its `extra != "cpu"` says that this extra is not chosen."""
    marker = re.sub(r"""extra\s*==\s*(["'][^"']+["'])""", r"\1 in extras", marker)
    return re.sub(r"""extra\s*!=\s*(["'][^"']+["'])""", r"\1 not in extras", marker).replace("<empty>", _NEVER)


def poetry_specifier(constraint: str) -> str | None:
    """Poetry's constraint as a standard one: ^2.1 is >=2.1,<3.0. None if it has alternatives."""
    from poetry.core.constraints.version import parse_constraint

    text = str(parse_constraint(constraint))
    if "||" in text:
        return None
    return "" if text == "*" else f"=={text}" if text[0].isdigit() else text
