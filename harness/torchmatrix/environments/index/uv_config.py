"""Finds uv's configuration files and merges them, as uv does. uv has no stable way to print the result."""

import functools
import glob
import os
import tomllib
from pathlib import Path
from typing import Any

from torchmatrix.core.errors import UsageError

Table = dict[str, Any]
TRUE = ("1", "true", "yes", "on")


def is_switched_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in TRUE


def config_home() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def read_uv_config() -> tuple[Table, Table]:
    """The settings in force for `uv pip` in this folder, and those that hold outside any project."""
    project: Table = {}
    if named := os.environ.get("UV_CONFIG_FILE"):
        if (general := _settings_in(Path(named))) is None:
            raise UsageError(f"UV_CONFIG_FILE names {named}, which is no file. Correct it, or unset it.")
    elif is_switched_on("UV_NO_CONFIG"):
        general = {}
    else:
        general = _merged(_settings_in(config_home() / "uv" / "uv.toml") or {}, _system_settings())
        project = _project_settings()
    both = _merged(project, general)
    return _merged(both.get("pip", {}), both), general


def _merged(first: Table, second: Table) -> Table:
    """Lists are concatenated. Otherwise the first wins."""
    merged = second | first
    for key in first.keys() & second.keys():
        if isinstance(first[key], list) and isinstance(second[key], list):
            merged[key] = first[key] + second[key]
        elif isinstance(first[key], dict) and isinstance(second[key], dict):
            merged[key] = _merged(first[key], second[key])
    return merged


def _system_settings() -> Table:
    if is_switched_on("UV_NO_SYSTEM_CONFIG"):
        return {}
    folders = filter(None, [*(os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep), "/etc"])
    found = (_settings_in(Path(folder, "uv", "uv.toml")) for folder in folders)
    return next((table for table in found if table is not None), {})


def _project_settings() -> Table:
    start = _workspace_root()
    found = (_settings_in(f / name) for f in (start, *start.parents) for name in ("uv.toml", "pyproject.toml"))
    return next((table for table in found if table is not None), {})


def _workspace_root() -> Path:
    """A workspace's members have no settings of their own."""
    here = Path.cwd()
    projects = [folder for folder in (here, *here.parents) if (folder / "pyproject.toml").is_file()]
    if not projects or "project" not in _toml(projects[0] / "pyproject.toml"):
        return here
    if len(projects) > 1 and "workspace" not in _uv_table(projects[0] / "pyproject.toml"):
        workspace = _uv_table(projects[1] / "pyproject.toml").get("workspace", {})
        members, excluded = (_folders_matching(workspace.get(key, []), projects[1]) for key in ("members", "exclude"))
        if projects[0] in members - excluded:
            return projects[1]
    return projects[0]


def _folders_matching(patterns: list[str], root: Path) -> set[Path]:
    found = (glob.glob(pattern, root_dir=root, recursive=True) for pattern in patterns)  # noqa: PTH207  # takes "."
    return {(root / name).resolve() for names in found for name in names}


def _uv_table(pyproject: Path) -> Table:
    table: Table = _toml(pyproject).get("tool", {}).get("uv", {})
    return table


def _toml(path: Path) -> Table:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, tomllib.TOMLDecodeError, UnicodeError) as error:
        raise UsageError(f"{path} may name a package index, but it is not valid TOML: {error}") from None


def _settings_in(path: Path) -> Table | None:
    if not os.path.isfile(path):  # noqa: PTH113  # never raises
        return None
    table = _toml(path).get("tool", {}).get("uv") if path.name == "pyproject.toml" else _toml(path)
    try:
        return None if table is None else _anchored(table, path.absolute().parent)
    except (AttributeError, LookupError, TypeError):
        raise UsageError(
            f"{path} has an index setting that uv cannot read. Each `index` entry needs a `url`, "
            "and `extra-index-url` and `find-links` are lists."
        ) from None


def _anchored(table: Table, folder: Path) -> Table:
    """A relative path starts at the file that has it."""
    anchor = functools.partial(_address, folder)
    found = dict(table)
    if "index-url" in table:
        found["index-url"] = anchor(table["index-url"])
    for key in table.keys() & {"extra-index-url", "find-links"}:
        if not isinstance(table[key], list):
            raise TypeError(key)
        found[key] = list(map(anchor, table[key]))
    if "index" in table:
        found["index"] = [entry | {"url": anchor(entry["url"])} for entry in table["index"]]
    if "pip" in table:
        found["pip"] = _anchored(table["pip"], folder)
    return found


def _address(folder: Path, text: str) -> str:
    return text if "://" in text else str(folder / Path(text).expanduser())
