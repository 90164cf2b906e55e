"""The two sides of an upgrade, as --from and --to give them."""

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.version import InvalidVersion, Version

from torchmatrix.config.git_ref import Checkout, check_out
from torchmatrix.config.lists import flag_words
from torchmatrix.config.matrix import Matrix, parse_pin
from torchmatrix.config.model_flags import select_models
from torchmatrix.config.models import Model
from torchmatrix.core.errors import UsageError, for_flag
from torchmatrix.core.files import as_argument, shown, typed_path
from torchmatrix.core.versions import VersionSpec
from torchmatrix.environments.existing import Existing, find_interpreter
from torchmatrix.environments.interpreters import minor_of
from torchmatrix.modelfiles.lock_formats import LOCK_NAMES
from torchmatrix.modelfiles.project_lock import Locked, ProjectLock
from torchmatrix.modelfiles.projects import LIST_SUFFIXES, import_folders, read_lock
from torchmatrix.plan.planner import lock_of

GIT = "git:"
_USUAL_FILES = (*LOCK_NAMES, "requirements.txt", "environment.yml", "environment.yaml", "pyproject.toml")


@dataclass
class Side:
    pins: dict[str, VersionSpec] = field(default_factory=dict)
    lock: ProjectLock | None = None
    lock_file: Path | None = None  # in the work tree, even if the lock is read from a ref
    checkout: Checkout | None = None
    labels: list[str] = field(default_factory=list)  # of all but the pins

    @property
    def label(self) -> str | None:
        return " and ".join(self.labels) or None


@dataclass
class Sides:
    start: Side
    goal: Side

    @property
    def is_whole(self) -> bool:
        """--to gives a whole environment, and not only some pins to move."""
        return bool(self.goal.label)


def parse_sides(start: Sequence[str], goal: Sequence[str], matrix: Matrix) -> Sides:
    with for_flag("--from"):
        before = _parse_side(start, matrix)
    with for_flag("--to"):
        after = _parse_side(goal, matrix)
    for flag, side, other in (("--from", before, after), ("--to", after, before)):
        with for_flag(flag):
            _find_lock_of_ref(side, other, matrix)
    for name in (before.pins.keys() | after.pins.keys()) & matrix.flagged.keys():
        raise UsageError(f"{name} is named by --from or --to, and by another flag too. Drop that flag.")
    if matrix.flags.ref and (before.checkout or after.checkout):
        raise UsageError("--ref is for both sides, and git:REF for one. Drop --ref.")
    has_torch = {"torch", "torchvision"} & {*before.pins, *matrix.flagged} or (after.label and matrix.as_in_file.torch)
    needs_torch = not all(model.is_artifact for model in matrix.models)
    if (
        before.lock
        and not before.checkout
        and needs_torch
        and not has_torch
        and not any(map(before.lock.pins, ("torch", "torchvision")))
    ):
        raise UsageError(
            f"--from: {before.lock.label} pins no torch. Add the one that you use, like --from torch==2.5.1."
        )
    return Sides(before, after)


def models_on(side: Side, sides: Sides, matrix: Matrix) -> list[Model]:
    """With that side's code and lock file."""
    models = select_models(matrix.settings, matrix.flags, side.checkout) if side.checkout else matrix.models
    return [
        _with_lock(model, side, matrix, sides.is_whole) if side.lock and not keeps_own_lock(model, sides) else model
        for model in models
    ]


def keeps_own_lock(model: Model, sides: Sides) -> bool:
    """Its entry names another lock file than the upgrade does."""
    named = {side.lock_file.resolve() for side in (sides.start, sides.goal) if side.lock_file}
    return sides.is_whole and model.own_lock_file not in (None, *named)


def _with_lock(model: Model, side: Side, matrix: Matrix, installs_its_project: bool) -> Model:
    assert side.lock
    model_lock, lock = model.lock, dataclasses.replace(side.lock, is_a_list=False)
    model = dataclasses.replace(model, lock=lock)
    takes_its_packages = installs_its_project or bool(model_lock and model_lock.direct)
    if model.built_in or model.is_artifact or not lock.direct or not side.lock_file or not takes_its_packages:
        return model
    others = [text for text in model.project_requirements if not model_lock or text not in model_lock.direct]
    root = side.checkout.counterpart(matrix.root) if side.checkout else matrix.root
    folders = (name for local in lock.local_folders for name in import_folders((root / local).resolve()))
    source = dataclasses.replace(model.source, last_paths=list(dict.fromkeys([*model.source.last_paths, *folders])))
    flags = (*model.flags, *flag_words("--with", as_argument(side.lock_file)))
    return dataclasses.replace(model, project_requirements=(*others, *lock.direct), source=source, flags=flags)


def _parse_side(texts: Sequence[str], matrix: Matrix) -> Side:
    side = Side()
    for text in texts:
        path = typed_path(text, Path.cwd())
        if text.startswith(GIT):
            ref, _, file = text.removeprefix(GIT).partition(":")
            if not ref or side.checkout:
                raise ValueError("Name one git ref, like git:main.")
            side.checkout = check_out(ref, matrix.root)
            if file:
                _add_file(side, side.checkout.repository / file, side.checkout)
        elif path.exists() or "/" in text or text.endswith(LIST_SUFFIXES):
            _add_file(side, path, None)
        else:
            _add_pins(side.pins, text)
            continue
        side.labels.append(text)
    return side


def _add_pins(pins: dict[str, VersionSpec], text: str) -> None:
    if re.fullmatch(r"[\d.]+|latest", text):
        raise ValueError(f"Name the package too, like torch=={text}.")
    for name, spec in parse_pin(text):
        if pins.setdefault(name, spec) != spec:
            raise ValueError(f"{name} is given twice. An upgrade has one version of it on each side.")


def _add_file(side: Side, path: Path, checkout: Checkout | None) -> None:
    """Of several files, the later one has the last word."""
    there = checkout.counterpart(path) if checkout else path
    if not (checkout.has(path) if checkout else path.exists()):
        name = checkout.label(there) if checkout else path
        raise ValueError(
            f"There is no file {name}. Name a lock or requirements file, an interpreter, or NAME==VERSION."
        )
    is_a_file = there.is_file() and there.suffix.lower() in LIST_SUFFIXES
    lock = read_lock(there) if is_a_file else _installed_in(there)
    lock = dataclasses.replace(lock, label=checkout.label(there)) if checkout else lock
    if side.lock:
        earlier = tuple(entry for entry in side.lock.entries if entry.name not in lock.names)
        lock = dataclasses.replace(lock, entries=earlier + lock.entries)
    side.lock, side.lock_file = lock, path if is_a_file else None


def _find_lock_of_ref(side: Side, other: Side, matrix: Matrix) -> None:
    """The other side's file, or those that the matrix names, or else a usual one in the project's root."""
    checkout = side.checkout
    if not checkout or side.lock:
        return
    named = [needs.origin for needs in matrix.settings.requirements if needs.lock and needs.origin]
    like_the_other = [other.lock_file] if other.lock_file and not other.checkout else []
    in_root = [matrix.root / name for name in (*(path.name for path in like_the_other), *_USUAL_FILES)]
    real_locks = [path for path in named if path.suffix != ".txt"][-1:]
    for files in (like_the_other, real_locks, named, *([path] for path in in_root)):
        if found := list(filter(checkout.has, files)):
            for path in found:
                _add_file(side, path, checkout)
            return
    if (
        other.lock and not other.checkout
    ):  # or this side would get versions of our choice, and the answer would be about those
        raise ValueError(f"git:{checkout.ref} has no lock file. Name one, like git:{checkout.ref}:PATH.")


def _installed_in(path: Path) -> ProjectLock:
    installed = lock_of(Existing(find_interpreter(str(path), Path.cwd()), path.name))
    entries = [Locked(name, f"=={version}") for name, version in installed.packages.items() if _is_version(version)]
    return ProjectLock(shown(path), tuple(entries), usual_python=minor_of(installed.python))


def _is_version(text: str) -> bool:
    try:
        Version(text)
    except InvalidVersion:
        return False
    return True
