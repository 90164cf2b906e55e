"""A user's own project: where to import it from, and which packages it needs."""

import configparser
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from pip_requirements_parser import InstallationError, RequirementsFile

from torchmatrix.core.files import typed_path
from torchmatrix.core.packages import comes_with_torch
from torchmatrix.modelfiles.python_files import is_local

_ROOT_MARKS = ("pyproject.toml", "setup.py", "setup.cfg", ".git")
_LOCAL_ARCHIVE = "is not a folder. For a local wheel, name its package, and its folder in UV_FIND_LINKS."


@dataclass(frozen=True)
class Needs:
    """A local project is imported where it lies, so that every edit counts. Only its dependencies are installed."""

    packages: tuple[str, ...] = ()  # the project's own, whose versions give way to the matrix
    folders: tuple[str, ...] = ()
    named: tuple[str, ...] = ()  # those asked for one by one, which do not

    def __add__(self, other: "Needs") -> "Needs":
        return Needs(self.packages + other.packages, self.folders + other.folders, self.named + other.named)


def parse_needs(text: str, folder: Path) -> Needs:
    """A requirement, a requirements file or a project's folder."""
    name = text.removeprefix("-e ").removeprefix("-r ").strip()
    path = typed_path(name, folder).resolve()
    if path.is_file() and path.name not in _ROOT_MARKS:
        return _from_requirements_file(path)
    # A bare word is a package, even beside a folder of that name.
    if "://" not in name and ("/" in name or name.startswith((".", "~")) or name.endswith((".txt", ".toml"))):
        if not path.exists():
            raise ValueError(f"There is no file or folder {name} (looked for {path}).")
        return _from_project(path if path.is_dir() else path.parent)
    return Needs(named=(str(_requirement(text, "")),))


def import_folders(root: Path) -> tuple[str, ...]:
    return tuple(str(folder) for folder in (root / "src", root) if folder.is_dir())


def search_paths(file: Path) -> tuple[list[str], list[str]]:
    """Where a model's imports are looked for, before the installed packages and after them."""
    top = file.parent
    while (top / "__init__.py").is_file():
        top = top.parent
    project = next((folder for folder in file.parents if any((folder / mark).exists() for mark in _ROOT_MARKS)), top)
    # A package's own modules, such as its types.py, must not hide those of others.
    first = [str(top)] if top == file.parent else []
    later = [str(file.parent), str(top), *import_folders(project), str(Path.cwd())]
    return first, [folder for folder in dict.fromkeys(later) if folder not in first]


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig")) if path.is_file() else {}
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise ValueError(f"{path} is not valid TOML: {error}.") from None


def _from_project(root: Path) -> Needs:
    table, setup = read_toml(root / "pyproject.toml"), configparser.RawConfigParser(inline_comment_prefixes="#")
    try:
        setup.read(root / "setup.cfg", encoding="utf-8-sig")
    except (configparser.Error, UnicodeError) as error:
        raise ValueError(f"{root / 'setup.cfg'} cannot be read: {error}") from None
    in_setup = setup.get("options", "install_requires", fallback="").strip()
    file = root / (in_setup.removeprefix("file:").strip() if in_setup.startswith("file:") else "requirements.txt")
    listed = (
        table.get("project", {}).get("dependencies")
        or list(_from_poetry(table.get("tool", {}).get("poetry", {}).get("dependencies", {})))
        or ([] if in_setup.startswith("file:") else list(filter(None, in_setup.splitlines())))
    )
    own = _from_requirements_file(file, root) if not listed and file.is_file() else _packages(listed, f" in {root}")
    return Needs(folders=import_folders(root)) + own


def _from_poetry(dependencies: dict[str, Any]) -> Iterator[str]:
    """Exact versions and lower bounds, which is all that a matrix of other versions can keep."""
    for name, value in dependencies.items():
        entry = value if isinstance(value, dict) else {"version": value}
        if name != "python" and not entry.get("optional") and "path" not in entry:
            version = re.match(r"(\^|~|>=|==)?\s*(\d[\w.]*\w|\d)(?![\w.])", str(entry.get("version")))
            yield name + (f"{'==' if version[1] in (None, '==') else '>='}{version[2]}" if version else "")


def _from_requirements_file(path: Path, within: Path | None = None) -> Needs:
    if path.name.endswith((".whl", ".tar.gz")):
        raise ValueError(f"{path.name} {_LOCAL_ARCHIVE}")
    try:
        parsed = RequirementsFile.from_file(str(path), include_nested=True)
    except (InstallationError, UnicodeError, RecursionError) as error:
        raise ValueError(f"{path} cannot be read as a requirements file: {error}") from None
    for line in parsed.invalid_lines:
        raise ValueError(f"{line.filename}, line {line.line_number}: {line.line[:80]!r} is not a requirement.")
    needs = Needs()
    for entry in (entry for entry in parsed.requirements if not entry.is_constraint):
        address = entry.link.url if entry.link else ""
        if address and not address.startswith(("http", "git+")):
            folder = (path.parent / address.partition("[")[0].removeprefix("file://")).resolve()
            if not folder.is_dir():
                raise ValueError(f"{path}, line {entry.line_number}: {address} {_LOCAL_ARCHIVE}")
            needs += Needs(folders=import_folders(folder)) if within else _from_project(folder)
        elif entry.req:
            text = f"{entry.name} @ {address}" if address else str(entry.req)
            needs += _packages([text + (f" ; {entry.marker}" if entry.marker else "")], f" in {path}")
        else:
            raise ValueError(f"{path}, line {entry.line_number}: name the package, as in NAME @ URL.")
    return needs


def _packages(texts: list[str], where: str) -> Needs:
    requirements = [_requirement(text, where) for text in texts]
    for requirement in requirements:
        if canonicalize_name(requirement.name) == "onnxruntime-gpu":  # it would overwrite the back end's files
            requirement.name = "onnxruntime"
    return Needs(tuple(str(r) for r in requirements if not comes_with_torch(canonicalize_name(r.name))))


def _requirement(text: str, where: str) -> Requirement:
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        raise ValueError(f"{text!r}{where} is not a requirement, like timm or timm>=1.0, nor a path.") from None
    if is_local(requirement):
        raise ValueError(f"{text!r}{where} is a local path. Name just its folder.")
    return requirement
