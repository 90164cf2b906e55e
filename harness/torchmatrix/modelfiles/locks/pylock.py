"""Reads pylock.toml, the standard lock format. uv exports its own lock in it, and resolves to it."""

from pathlib import Path

from packaging.utils import canonicalize_name, parse_wheel_filename

from torchmatrix.modelfiles.locks.project_lock import (
    PUBLIC,
    LocalPackage,
    Locked,
    LockedFile,
    ProjectLock,
    Subset,
    Table,
    address,
    commit_address,
    file_name,
    index_at,
    is_public,
    pythons_in,
    within,
)

_DEVELOPMENT_GROUP = "dev"


def read_pylock(table: Table, folder: Path, subset: Subset) -> ProjectLock:
    usual_groups = frozenset(map(canonicalize_name, table.get("default-groups", [])))
    groups = usual_groups | set(map(canonicalize_name, table.get("dependency-groups", [])))
    return ProjectLock(
        "",
        entries_of(table, folder),
        pythons_in(table.get("requires-python", "")),
        local=local_packages_of(table),
        subset=Subset(subset.extras, subset.groups | (usual_groups - {_DEVELOPMENT_GROUP})),
        extras=frozenset(map(canonicalize_name, table.get("extras", []))),
        groups=groups,
    )


def entries_of(table: Table, folder: Path) -> tuple[Locked, ...]:
    """The lock's packages, without local folders, which are imported in place."""
    return tuple(_entry(package, folder) for package in table.get("packages", []) if "directory" not in package)


def local_packages_of(table: Table) -> tuple[LocalPackage, ...]:
    return tuple(
        LocalPackage(
            canonicalize_name(one["name"]), one["directory"]["path"], one.get("version", ""), one.get("marker", "")
        )
        for one in table.get("packages", [])
        if "directory" in one
    )


def _entry(package: Table, folder: Path) -> Locked:
    name, marker = canonicalize_name(package["name"]), package.get("marker", "")
    specifier = f"=={package['version']}" if "version" in package else ""
    if vcs := package.get("vcs"):
        repository = vcs.get("url") or address(vcs["path"], folder)
        url = commit_address(repository, vcs["commit-id"], vcs.get("subdirectory"), vcs["type"])
        return Locked(name, specifier, marker, url)
    if archive := package.get("archive"):
        file = _file(archive, folder)
        if file.is_a_wheel:
            specifier = specifier or f"=={parse_wheel_filename(file.name)[1]}"
        return Locked(name, specifier, marker, within(file.url, archive.get("subdirectory")), files=(file,))
    files = tuple(_file(one, folder) for one in (*package.get("wheels", []), *filter(None, [package.get("sdist")])))
    if "index" in package:
        return Locked(name, specifier, marker, index=index_at(package["index"], folder), files=files)
    index = PUBLIC if all(is_public(file.url) for file in files) else None
    return Locked(name, specifier, marker, index=index, files=files)


def _file(table: Table, folder: Path) -> LockedFile:
    url, hashes = address(table.get("path") or table["url"], folder), table.get("hashes", {})
    algorithm = "sha256" if "sha256" in hashes else min(hashes, default=None)
    digest = f"{algorithm}:{hashes[algorithm]}" if algorithm else ""
    return LockedFile(table.get("name") or file_name(url), digest, url, table.get("size", 0))
