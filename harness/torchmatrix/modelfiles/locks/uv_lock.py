"""Has uv export its own lock. Only uv knows which packages its markers, conflicts and overrides select."""

import dataclasses
import os
import tempfile
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tomli_w
import uv
from packaging.utils import canonicalize_name

from torchmatrix.core.files import read_toml
from torchmatrix.core.processes import run_tool
from torchmatrix.core.run_scope import cached_for_run
from torchmatrix.modelfiles.locks.project_lock import (
    BUILD_SETTINGS,
    ROOT,
    LocalPackage,
    Locked,
    ProjectIndex,
    ProjectLock,
    Subset,
    Table,
    address,
    pythons_in,
    with_marker,
)
from torchmatrix.modelfiles.locks.pylock import entries_of, local_packages_of

_LOCAL_SOURCES = ("editable", "virtual", "directory")
_NO_HASH = f"sha256:{0:064}"
_KINDS = {"extra": "optional-dependencies", "group": "dev-dependencies"}  # uv's flag, and its table in the lock


class NotExported(Exception):
    """uv refused to export the lock, for the reason given."""


def read_uv_lock(table: Table, folder: Path, subset: Subset) -> ProjectLock:
    local = {path: package for package in table["package"] if (path := _folder_of(package))}
    listed = table.get("manifest", {}).get("members", [])
    members = {path: package for path, package in local.items() if path == ROOT or package["name"] in listed}
    holder = members.get(subset.member)
    # A root that needs nothing itself only holds the workspace together.
    is_one_package = holder and (subset.member != ROOT or holder.get("dependencies") or len(members) == 1)
    holders = [holder] if holder and is_one_package else list(members.values())
    # The groups of the root, or of a workspace that is no project, are open to every member.
    workspace_groups = {
        *table.get("manifest", {}).get("dependency-groups", {}),
        *_offered([members.get(ROOT)], "group"),
    }
    chosen = [("extra", name) for name in sorted(subset.extras & _offered(holders, "extra"))]
    chosen += [("group", name) for name in sorted(subset.groups & (_offered(holders, "group") | workspace_groups))]
    names = tuple((path, package["name"]) for path, package in members.items())
    exporter = _Exporter(tomli_w.dumps(_exportable(table, folder)), names, folder)
    packages = ["--package", holder["name"]] if holder and is_one_package else ["--all-packages"]
    flags = (*packages, *(f"--{kind}={name}" for kind, name in chosen))
    installed = exporter.export(*flags)
    # uv leaves out a member that is no package, though its code runs in its folder.
    markers = exporter.local_markers(*flags) | {path: "" for path, package in local.items() if package in holders}
    settings = read_toml(folder / "pyproject.toml").get("tool", {}).get("uv", {}) | read_toml(folder / "uv.toml")
    return ProjectLock(
        "",
        (*installed, *_optional(exporter, table.get("conflicts", []), packages, chosen)),
        pythons_in(table.get("requires-python", "")),
        direct=tuple(needed["name"] for package in holders for needed in package.get("dependencies", [])),
        local=tuple(
            LocalPackage(
                one["name"], path, one.get("version", ""), markers.get(path, ""), path not in markers, path in members
            )
            for path, one in sorted(local.items(), key=lambda item: item[1] not in holders)
        ),
        with_own_source=frozenset(map(canonicalize_name, settings.get("sources", {}))),
        indexes=tuple(_indexes(settings, folder)),
        extras=_offered(list(members.values()), "extra"),
        groups=_offered(list(members.values()), "group") | workspace_groups,
        uv_settings=_resolver_settings(table.get("manifest", {}))
        | {k: settings[k] for k in BUILD_SETTINGS if k in settings},
    )


def _optional(
    exporter: "_Exporter", conflicts: list[list[Table]], packages: list[str], chosen: list[tuple[str, str]]
) -> Iterator[Locked]:
    """The rest of the lock: all that goes with the chosen extras and groups, and then each of the others alone."""
    items = [item for conflict in conflicts for item in conflict]
    others = dict.fromkeys((kind, item[kind]) for item in items for kind in _KINDS if kind in item)
    others = {one: None for one in others if one not in chosen}
    # Where whole members conflict, or two of them have one extra, the workspace cannot be exported at once.
    is_divided = any(item.keys() == {"package"} for item in items) or len({item["package"] for item in items}) > 1
    everything = [*(packages if is_divided else ["--all-packages"]), "--all-extras", "--all-groups"]
    for entry in exporter.export(*everything, *(f"--no-{kind}={name}" for kind, name in others)):
        yield dataclasses.replace(entry, is_optional=True)
    for item in items:
        flags = [(kind, item[kind]) for kind in _KINDS if kind in item]
        if not any(flag in chosen for flag in flags):
            option = " ".join(f"--{kind} {name}" for kind, name in flags) or f"the member {item['package']}"
            for entry in exporter.export("--package", item["package"], *(f"--{kind}={name}" for kind, name in flags)):
                yield dataclasses.replace(entry, is_optional=True, option=option)


@dataclasses.dataclass(frozen=True)
class _Exporter:
    """Runs `uv export` on a copy, so that the lock needs neither its usual name nor its project beside it."""

    lock: str
    members: tuple[tuple[str, str], ...]  # folder and name
    folder: Path

    @cached_for_run
    def export(self, *flags: str) -> tuple[Locked, ...]:
        return tuple(map(_without_made_up_hashes, entries_of(self._exported(*flags), self.folder)))

    def local_markers(self, *flags: str) -> dict[str, str]:
        """The marker of each local package that it lists, by its folder."""
        return {os.path.normpath(one.folder): one.marker for one in local_packages_of(self._exported(*flags))}

    @cached_for_run
    def _exported(self, *flags: str) -> Table:
        command = [uv.find_uv_bin(), "export", "--frozen", "--offline", "--no-cache", "--no-config", "--color=never"]
        command += ["--format=pylock.toml", "--no-default-groups", *flags]
        variables = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
        with tempfile.TemporaryDirectory() as copy:
            self._write_workspace(Path(copy))
            done = run_tool(command, variables, cwd=Path(copy))
        if done.returncode:
            raise NotExported(" ".join(done.stderr.rpartition("error: ")[2].replace("cause: ", "").split())[:500])
        return tomllib.loads(done.stdout)

    def _write_workspace(self, copy: Path) -> None:
        projects: dict[Path, Table] = {copy: {}}
        for path, name in self.members:
            projects[copy if path == ROOT else copy / "members" / name] = {"project": {"name": name, "version": "0"}}
        projects[copy]["tool"] = {"uv": {"workspace": {"members": ["members/*"]}}}
        for place, project in projects.items():
            place.mkdir(parents=True, exist_ok=True)
            (place / "pyproject.toml").write_text(tomli_w.dumps(project), encoding="utf-8")
        (copy / "uv.lock").write_text(self.lock, encoding="utf-8")


def _folder_of(package: Table) -> str | None:
    return next(
        (os.path.normpath(package["source"][kind]) for kind in _LOCAL_SOURCES if kind in package["source"]), None
    )


def _offered(packages: list[Any], kind: str) -> frozenset[str]:
    """The names of their extras or groups. One that needs nothing is only in the metadata."""
    key = "provides-extras" if kind == "extra" else "requires-dev"
    tables = ((*one.get(_KINDS[kind], ()), *one.get("metadata", {}).get(key, ())) for one in packages if one)
    return frozenset(name for names in tables for name in names)


def _exportable(value: Any, folder: Path) -> Any:
    """The lock with absolute paths and made-up hashes, or uv would download each file that lacks a hash."""
    if isinstance(value, list):
        return [_exportable(item, folder) for item in value]
    if not isinstance(value, dict):
        return value
    table = {key: _exportable(item, folder) for key, item in value.items()}
    if isinstance(source := table.get("source"), dict):
        paths = (key for key in ("registry", "path") if "://" not in source.get(key, "://"))
        source.update({key: os.path.normpath(folder / source[key]) for key in paths})
    for file in (*table.get("wheels", ()), table.get("sdist", {})):
        if "url" in file:
            file.setdefault("hash", _NO_HASH)
    return table


def _without_made_up_hashes(entry: Locked) -> Locked:
    files = (dataclasses.replace(file, hash="") if file.hash == _NO_HASH else file for file in entry.files)
    return dataclasses.replace(entry, files=tuple(files))


def _indexes(settings: Table, folder: Path) -> Iterator[ProjectIndex]:
    for entry in settings.get("index", []):
        is_flat = entry.get("format") == "flat"
        yield ProjectIndex(address(entry["url"], folder), entry.get("name"), entry.get("explicit", False), is_flat)
    for link in settings.get("find-links", []):
        yield ProjectIndex(address(link, folder), is_explicit=True, is_flat=True)


def _resolver_settings(manifest: Table) -> Table:
    """uv's overrides and exclusions, from the form of its own in which the lock records them."""
    overrides = [
        {**one, "dependencies": list(map(_requirement, one["dependencies"]))} if "package" in one else _requirement(one)
        for one in manifest.get("overrides", [])
    ]
    settings = {
        "override-dependencies": overrides,
        "exclude-dependencies": manifest.get("excludes"),
        "dependency-metadata": manifest.get("dependency-metadata"),
    }
    return {key: value for key, value in settings.items() if value}


def _requirement(table: Mapping[str, Any]) -> str:
    extras = f"[{','.join(table['extras'])}]" if table.get("extras") else ""
    return with_marker(table["name"] + extras + table.get("specifier", ""), table.get("marker", ""))
