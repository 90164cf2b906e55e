"""Tells the lock formats apart, and reads the part of one that a model needs."""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename

from torchmatrix.core.files import read_toml, shown
from torchmatrix.core.run_scope import cached_for_run
from torchmatrix.modelfiles.local_projects import projects_in
from torchmatrix.modelfiles.locks.poetry_pdm import NeedsItsProject, read_pdm_lock, read_poetry_lock
from torchmatrix.modelfiles.locks.project_lock import ONNXRUNTIME_GPU, ROOT, LocalPackage, ProjectLock, Subset, Table
from torchmatrix.modelfiles.locks.pylock import read_pylock
from torchmatrix.modelfiles.locks.uv_lock import NotExported, read_uv_lock

LOCK_NAMES = ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml")


def is_toml_lock(path: Path) -> bool:
    """Whether it is a lock in TOML. Some tools call a list of requirements NAME.lock."""
    has_tables = path.suffix == ".lock" and re.search(rb"(?m)^(\[\[package|package = )", path.read_bytes())
    return path.name in LOCK_NAMES or bool(has_tables) or (path.suffix == ".toml" and path.name != "pyproject.toml")


def read_toml_lock(path: Path, subset: Subset | None = None) -> ProjectLock:
    """Reads that part of a lock. By default, what its tool installs for the root, without development groups."""
    return _read(path.absolute(), path.read_bytes(), subset or Subset())


@cached_for_run
def _read(path: Path, _content: bytes, subset: Subset) -> ProjectLock:
    table = read_toml(path)
    read = _reader_of(table, path)
    try:
        lock = read(table, path.parent, subset)
        for entry in lock.entries:  # now, so that a damaged one is a mistake in this file
            SpecifierSet(entry.specifier)
        for marker in {entry.marker for entry in lock.entries} - {""}:
            Marker(marker)
        for name in {wheel.name for entry in lock.entries for wheel in entry.wheels}:
            parse_wheel_filename(name)
    except NotExported as refusal:
        raise ValueError(f"uv cannot export {shown(path)}: {refusal}") from None
    except NeedsItsProject as problem:
        raise ValueError(
            f"{shown(path)} does not say which of its packages are for development, so it needs its pyproject.toml. "
            f"{problem}"
        ) from None
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise ValueError(
            f"{shown(path)} is damaged ({type(error).__name__}: {error}). Lock the project again."
        ) from None
    python = usual_python(path.parent, lock.pythons)
    return dataclasses.replace(
        _with_its_root(lock, path.parent),
        label=shown(path),
        file=path,
        usual_python=python,
        direct=_direct(lock, path.parent),
    )


def _with_its_root(lock: ProjectLock, folder: Path) -> ProjectLock:
    """Adds the project that the lock belongs to, which not every lock lists."""
    if any(Path(package.folder) == Path(ROOT) for package in lock.local):
        return lock
    root = LocalPackage(next(iter(projects_in((str(folder),))), ""), ROOT)
    is_a_workspace = any(package.is_a_member for package in lock.local)
    return dataclasses.replace(lock, local=(*lock.local, root) if is_a_workspace else (root, *lock.local))


def _reader_of(table: Table, path: Path) -> Callable[[Table, Path, Subset], ProjectLock]:
    if "lock-version" in table:
        return read_pylock
    if "metadata" in table:
        return read_pdm_lock if "lock_version" in table["metadata"] else read_poetry_lock
    if "package" in table:
        return read_uv_lock
    raise ValueError(f"{shown(path)} lists no package. Name a lock file of uv, Poetry or PDM, or a pylock.toml.")


def _direct(lock: ProjectLock, folder: Path) -> tuple[str, ...]:
    """The names that the project itself asks for, of those that are installed on each Python. They lead a report."""
    table = read_toml(folder / "pyproject.toml") if not lock.direct else {}
    declared = [
        *table.get("project", {}).get("dependencies", []),
        *table.get("tool", {}).get("poetry", {}).get("dependencies", {}),
    ]
    names = lock.direct or [canonicalize_name(re.split(r"[^\w.-]", text)[0]) for text in declared]
    always = set.intersection(*(set(lock.installed_on(python)) for python in lock.pythons), set(lock.names))
    return tuple(name for name in dict.fromkeys(names) if name in always and name != ONNXRUNTIME_GPU)


def usual_python(root: Path, allowed: Sequence[str]) -> str | None:
    with contextlib.suppress(OSError, UnicodeError):
        named = re.search(r"^[^#\n]*?(3\.\d+)", (root / ".python-version").read_text(encoding="utf-8"), re.MULTILINE)
        return named[1] if named and named[1] in allowed else None
    return None


def for_model(lock: ProjectLock, root: Path, model: Path, extras: Sequence[str], groups: Sequence[str]) -> ProjectLock:
    """What the lock's tool installs for the member that holds this model. `root` is the project's folder."""
    if not lock.file:
        return lock
    members = (package.folder for package in lock.local if package.is_a_member)
    holders = [folder for folder in members if model.resolve().is_relative_to((root / folder).resolve())]
    member = max(holders, key=lambda folder: len((root / folder).resolve().parts), default=ROOT)
    chosen = read_toml_lock(lock.file, Subset(frozenset(extras) & lock.extras, frozenset(groups) & lock.groups, member))
    return dataclasses.replace(chosen, label=lock.label)
