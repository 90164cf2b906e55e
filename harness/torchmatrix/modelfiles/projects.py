"""A user's own project: where to import it from, and which packages it needs."""

import configparser
import contextlib
import dataclasses
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from pip_requirements_parser import InstallationError, RequirementsFile

from torchmatrix.core.files import read_toml, shown, typed_path
from torchmatrix.core.packages import comes_with_torch, package_name
from torchmatrix.modelfiles.lock_formats import from_requirement, is_toml_lock, read_conda_environment, read_toml_lock
from torchmatrix.modelfiles.project_lock import Locked, ProjectLock, with_marker
from torchmatrix.modelfiles.python_files import is_local

_CONDA_SUFFIXES = (".yml", ".yaml")
LIST_SUFFIXES = (".txt", ".in", ".toml", ".lock", *_CONDA_SUFFIXES)
_ROOT_MARKS = ("pyproject.toml", "setup.py", "setup.cfg", ".git")
_LOCAL_ARCHIVE = "is not a folder. For a local wheel, name its package, and its folder in UV_FIND_LINKS."


@dataclass(frozen=True)
class Needs:
    """A local project is imported where it lies, so that every edit counts. Only its dependencies are installed."""

    packages: tuple[str, ...] = ()  # the project's own, whose versions give way to the matrix
    folders: tuple[str, ...] = ()
    named: tuple[str, ...] = ()  # those asked for one by one, which do not
    lock: ProjectLock | None = field(default=None, compare=False)
    origin: Path | None = field(default=None, compare=False)  # the file or folder that was named

    def __add__(self, other: "Needs") -> "Needs":
        packages, folders, named = (
            self.packages + other.packages,
            self.folders + other.folders,
            self.named + other.named,
        )
        return Needs(packages, folders, named, _together(self.lock, other.lock))


def parse_needs(text: str, folder: Path) -> Needs:
    """A requirement, a requirements or lock file, or a project's folder."""
    name = text.removeprefix("-e ").removeprefix("-r ").strip()
    path = typed_path(name, folder).resolve()
    if path.is_file() and path.name not in _ROOT_MARKS:
        return dataclasses.replace(_from_file(path), origin=path)
    # A bare word is a package, even beside a folder of that name.
    if "://" not in name and ("/" in name or name.startswith((".", "~")) or name.endswith(LIST_SUFFIXES)):
        if not path.exists():
            raise ValueError(f"There is no file or folder {name} (looked for {path}).")
        return dataclasses.replace(_from_project(path if path.is_dir() else path.parent), origin=path)
    return Needs(named=(str(_requirement(text, "")),))


def read_lock(path: Path) -> ProjectLock:
    """From any file that gives packages their versions."""
    needs = _from_project(path.parent) if path.name in _ROOT_MARKS else _from_file(path)
    return needs.lock or _as_lock(path, needs.packages)


def _together(first: ProjectLock | None, last: ProjectLock | None) -> ProjectLock | None:
    """Lists of requirements add up. Otherwise a lock file comes before a list, and a later one before an earlier."""
    if first and last and first.is_a_list and last.is_a_list:
        return dataclasses.replace(first, entries=first.entries + last.entries)
    return first if first and (not last or last.is_a_list) else last


def _from_file(path: Path) -> Needs:
    if path.suffix.lower() in _CONDA_SUFFIXES:
        lock = read_conda_environment(path, lambda included: _from_requirements_file(included).packages)
    elif is_toml_lock(path):
        lock = read_toml_lock(path)
    else:
        needs = _from_requirements_file(path)
        return dataclasses.replace(needs, lock=_as_lock(path, needs.packages, needs.lock))
    root = path.parent
    direct = lock.direct or _direct_requirements(lock, path)
    lock = dataclasses.replace(
        lock,
        entries=tuple(map(_as_the_back_end_has_it, lock.entries)),
        direct=_packages(list(direct), f" in {path}").packages,
        usual_python=lock.usual_python or _usual_python(root, lock.pythons),
    )
    folders = (folder for local in (".", *lock.local_folders) for folder in import_folders((root / local).resolve()))
    return Needs(lock.direct, tuple(dict.fromkeys(folders)), lock=lock)


def _direct_requirements(lock: ProjectLock, path: Path) -> tuple[str, ...]:
    """Only uv's lock tells them. A pylock.toml without a project beside it is installed whole."""
    if path.suffix.lower() in _CONDA_SUFFIXES:
        return ()
    declared = _from_project(path.parent).packages if (path.parent / "pyproject.toml").is_file() else ()
    if declared or path.suffix != ".toml":
        return tuple(text for text in declared if package_name(text) in lock.names)  # the rest are local
    return tuple(with_marker(e.name, e.marker) for e in lock.entries if not re.search("extra|_groups", e.marker))


def _as_lock(path: Path, requirements: Sequence[str], uninstalled: ProjectLock | None = None) -> ProjectLock:
    entries = (
        *(from_requirement(Requirement(text)) for text in requirements),
        *(uninstalled.entries if uninstalled else ()),
    )
    pinned = {entry.name for entry in entries if entry.specifier.startswith("==") and not entry.marker}
    entries = tuple(entry for entry in entries if entry.specifier.startswith("==") or entry.name not in pinned)
    compiled_with = re.search(rb"pip-compile with [Pp]ython (3\.\d+)", path.read_bytes()[:500])
    python = compiled_with[1].decode() if compiled_with else None
    return ProjectLock(shown(path), tuple(dict.fromkeys(entries)), usual_python=python, is_a_list=True)


def _usual_python(root: Path, allowed: Sequence[str]) -> str | None:
    with contextlib.suppress(OSError, UnicodeError):
        named = re.search(r"^[^#\n]*?(3\.\d+)", (root / ".python-version").read_text(encoding="utf-8"), re.MULTILINE)
        return named[1] if named and named[1] in allowed else None
    return None


def _as_the_back_end_has_it(entry: Locked) -> Locked:
    return dataclasses.replace(entry, name="onnxruntime") if entry.name == "onnxruntime-gpu" else entry


def _built_by_conda(name: str, address: str, path: Path) -> Needs:
    """`pip freeze` gives its build folder, which is on no machine. Only a wheel's name there tells the version."""
    wheel = re.search(r"/[\w.]+-(\d[^-/]*)-[^/]+\.whl", unquote(address))
    entry = Locked(canonicalize_name(name), f"=={wheel[1]}" if wheel else "")
    return Needs(lock=ProjectLock(shown(path), (entry,), is_a_list=True))


def import_folders(root: Path) -> tuple[str, ...]:
    return tuple(str(folder) for folder in (root / "src", root) if folder.is_dir())


def search_paths(file: Path, here: Path) -> tuple[list[str], list[str]]:
    """Where a model's imports are looked for, before the installed packages and after them."""
    top = file.parent
    while (top / "__init__.py").is_file():
        top = top.parent
    project = next((folder for folder in file.parents if any((folder / mark).exists() for mark in _ROOT_MARKS)), top)
    # A package's own modules, such as its types.py, must not hide those of others.
    first = [str(top)] if top == file.parent else []
    later = [str(file.parent), str(top), *import_folders(project), str(here)]
    return first, [folder for folder in dict.fromkeys(later) if folder not in first]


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
    return Needs(own.packages, import_folders(root) + own.folders)


def _from_poetry(dependencies: dict[str, Any]) -> Iterator[str]:
    """Exact versions and lower bounds, which is all that a matrix of other versions can keep."""
    for name, value in dependencies.items():
        entry = value if isinstance(value, dict) else {"version": value}
        if name != "python" and not entry.get("optional") and "path" not in entry:
            version = re.match(r"(\^|~|>=|==)?\s*(\d[\w.]*\w|\d)(?![\w.])", str(entry.get("version")))
            extras = f"[{','.join(entry['extras'])}]" if entry.get("extras") else ""
            yield name + extras + (f"{'==' if version[1] in (None, '==') else '>='}{version[2]}" if version else "")


def _from_requirements_file(path: Path, within: Path | None = None) -> Needs:
    if path.name.endswith((".whl", ".tar.gz")):
        raise ValueError(f"{path.name} {_LOCAL_ARCHIVE}")
    try:
        parsed = RequirementsFile.from_file(str(path), include_nested=True)
    except (InstallationError, UnicodeError, RecursionError) as error:
        raise ValueError(f"{path} cannot be read as a requirements file: {error}") from None
    for line in parsed.invalid_lines:
        raise ValueError(f"{line.filename}, line {line.line_number}: {line.line[:80]!r} is not a requirement.")
    limits = (
        Requirement(with_marker(str(e.req), str(e.marker or "")))
        for e in parsed.requirements
        if e.is_constraint and e.req
    )
    needs = Needs(lock=ProjectLock(shown(path), tuple(map(from_requirement, limits)), is_a_list=True))
    for entry in (entry for entry in parsed.requirements if not entry.is_constraint):
        address = entry.link.url if entry.link else ""
        if address and not address.startswith(("http", "git+")):
            folder = (path.parent / address.partition("[")[0].removeprefix("file://")).resolve()
            if entry.req and address.startswith("file:///") and not Path(unquote(urlsplit(address).path)).exists():
                needs += _built_by_conda(entry.name, address, path)
                continue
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
