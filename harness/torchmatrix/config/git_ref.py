"""A project's files as a git ref or the work tree has them, copied to a folder of the store.

A model may write there as it likes. The work tree and git's index are not touched.
"""

import contextlib
import functools
import itertools
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from torchmatrix.config.file_copies import Allowance, copy_if_absent, files_below, is_a_copy
from torchmatrix.core.errors import UsageError
from torchmatrix.core.files import GB, digest, shown, try_lock, write_atomically
from torchmatrix.core.processes import run_tool
from torchmatrix.core.run_scope import cached_for_run
from torchmatrix.environments.store.store import CHECKOUTS, store_root

KEPT_SECONDS = 7 * 24 * 3600
# Of the files that git does not track: for all of them together, and for each file or folder that a model names.
UNNAMED, NAMED = Allowance(size=2 * GB, files=20_000), Allowance(size=20 * GB, files=200_000)
_SUBMODULE_MODE = "160000"
_WRITTEN = "written.json"  # when each of the ref's files was


@dataclass(frozen=True)
class Checkout:
    ref: str | None  # None for a copy of the work tree
    commit: str | None
    repository: Path
    folder: Path
    tracked: frozenset[Path] = field(repr=False)  # its files and folders, by their place in the work tree
    untracked: tuple[Path, ...] = field(repr=False)  # the work tree's other files and folders, which it shares
    lease: IO[bytes] = field(repr=False)  # no other side or run gets the folder while this is open

    def counterpart(self, path: Path) -> Path:
        """Where a file of the work tree is, or would be, at this ref. Any other stays where it is."""
        real = real_place(path)
        if real.is_relative_to(self.folder):  # the store may be within the repository
            return path
        return self.folder / real.relative_to(self.repository) if real.is_relative_to(self.repository) else path

    def original(self, path: Path) -> Path:
        """Where the same relative path leads from the work tree."""
        return Path(os.path.normpath(self.repository / os.path.relpath(path, self.folder)))

    def has(self, path: Path) -> bool:
        return real_place(path) in self.tracked

    def lacks(self, path: Path) -> bool:
        """It lies in the repository, but git cannot tell what it was at this ref."""
        return real_place(path).is_relative_to(self.repository) and not self.has(path)

    def nearest(self, path: Path) -> Path:
        """The work tree's own file if the ref has none."""
        return self.counterpart(path) if self.has(path) else path

    def label(self, path: Path) -> str:
        if not path.is_relative_to(self.folder):
            return str(path)
        return f"git:{self.ref}:{path.relative_to(self.folder)}" if self.ref else shown(self.original(path))

    def is_shared(self, original: Path) -> bool:
        """Whether it is the same for every ref: untracked, or beside the repository."""
        is_beside = original.is_relative_to(self.repository.parent) and not original.is_relative_to(self.repository)
        return (is_beside and original != self.repository.parent) or any(map(original.is_relative_to, self.untracked))

    def bring(self, originals: Iterable[Path]) -> None:
        """Copies those that a model names, even if they are too large to have been copied unasked."""
        for original in filter(self.is_shared, originals):
            if files := files_below(original, NAMED):
                _copy(files, self.repository, self.folder)


def real_place(path: Path) -> Path:
    """A link keeps its own name."""
    return path.resolve() if path.is_dir() else path.absolute().parent.resolve() / path.name


def check_out(ref: str, within: Path, side: str = "") -> Checkout:
    """Each `side` gets a folder of its own."""
    top = _git(within, "rev-parse", "--show-toplevel", fix=f"git:{ref} needs a git repository.")
    repository = Path(top.rstrip("\n")).resolve()
    unknown = f"git has no commit `{ref}` here. Check the name, or fetch it: a CI checkout is often shallow."
    commit = _git(repository, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}", fix=unknown).strip()
    return _checked_out(repository, ref, commit, side)


def copy_work_tree(within: Path, side: str) -> Checkout | None:
    """None outside a git repository."""
    try:
        top = _git(within, "rev-parse", "--show-toplevel")
    except UsageError:
        return None
    return _checked_out(Path(top.rstrip("\n")).resolve(), None, None, side)


def changed_files(one: Checkout, other: Checkout | None) -> list[Path]:
    """The tracked files that differ, by their place in the work tree. Without `other`, from the work tree itself."""
    commits = [side.commit for side in (one, other) if side and side.commit]
    names = _git(one.repository, "diff", "--name-only", "--no-renames", "--no-relative", "-z", *commits, "--")
    return [one.repository / name for name in names.split("\0") if name]


@cached_for_run
def _checked_out(repository: Path, ref: str | None, commit: str | None, side: str) -> Checkout:
    home, lease = _free_folder(f"{(commit or 'work-tree')[:12]}-{digest(repository)[:8]}")
    folder = home / "files" / repository.name
    untracked = _untracked(repository, is_for_a_ref=bool(commit))
    names = _git(repository, "ls-files", "--recurse-submodules", "-z").split("\0")
    listed = [repository / name for name in names if name]
    # A model would write through these. So what they lead to is copied, as if git did not track them.
    links_out = {path for path in listed if _leads_out(path, repository)}
    try:
        if commit:
            own, copies, links = _restore_commit(repository, commit, folder, home / _WRITTEN), [], []
            links_out = {path for path in links_out if _is_same_link(path, folder / path.relative_to(repository))}
        else:
            new = (path for path in untracked if path.suffix == ".py")
            copies = [path for path in (*listed, *new) if path.is_file()]
            links = [path for path in listed if path.is_symlink() and not path.is_file() and path not in links_out]
            own = {*copies, *links}
        tracked = _with_folders(own, repository)
        checkout = Checkout(ref, commit, repository, folder, tracked, (*untracked, *sorted(links_out)), lease)
        _remove_what_models_wrote(checkout, own - links_out if commit else set())
        unasked = (path for path in checkout.untracked if not (commit and _is_hidden(path.relative_to(repository))))
        shared = (path for path in _smallest(unasked) if path not in own or path in links_out)
        _copy([*copies, *shared], repository, folder)
        for link in links:
            checkout_link = folder / link.relative_to(repository)
            checkout_link.parent.mkdir(parents=True, exist_ok=True)
            checkout_link.symlink_to(link.readlink())
        (folder / ".git").mkdir(parents=True, exist_ok=True)  # it marks where imports are looked for
    except OSError as error:
        raise UsageError(
            f"Cannot copy the project to {home}: {error}. Free some space, or set TORCHMATRIX_CACHE."
        ) from None
    return checkout


def _leads_out(path: Path, repository: Path) -> bool:
    """An absolute link to a place in the work tree leads out of a copy."""
    return path.is_symlink() and (
        path.readlink().is_absolute() or not Path(os.path.realpath(path)).is_relative_to(repository)
    )


def _is_same_link(link: Path, other: Path) -> bool:
    return other.is_symlink() and other.readlink() == link.readlink()


def _is_hidden(name: Path) -> bool:
    return any(part.startswith(".") for part in name.parts)


def _free_folder(name: str) -> tuple[Path, IO[bytes]]:
    """The same one as last time unless that is in use, so that its files and its cached results are found again."""
    parent = store_root() / CHECKOUTS
    homes = (parent / f"{name}-{number}" for number in itertools.count(1))
    home, lease = next((home, lease) for home in homes if (lease := try_lock(_lease_of(home))))
    if not home.is_dir():
        _drop_unused(parent)
    home.mkdir(parents=True, exist_ok=True)
    home.touch()
    return home, lease


def _lease_of(home: Path) -> Path:
    return store_root() / "locks" / f"checkout-{home.name}"


def _restore_commit(repository: Path, commit: str, folder: Path, record: Path) -> set[Path]:
    """Writes its files, unless they are all there as they were written. Returns their places in the work tree."""

    def times(names: Iterable[str]) -> dict[str, int]:
        return {name: (folder / name).lstat().st_ctime_ns for name in names}

    with contextlib.suppress(OSError, ValueError):
        written = json.loads(record.read_bytes())
        if times(written) == written:
            return {repository / name for name in written}
    record.unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch:
        _write_tree(repository, commit, folder, Path(scratch, "index"))
    names = [str(path.relative_to(folder)) for path in _files_in(folder)]
    write_atomically(record, json.dumps(times(names)))
    return {repository / name for name in names}


def _write_tree(repository: Path, commit: str, folder: Path, index: Path) -> None:
    """Unlike `git archive`, this leaves no file out, and it fetches Git LFS files as a checkout does."""
    folder.mkdir(parents=True, exist_ok=True)
    # A removed submodule has only its git folder left, whose settings still name its old work tree.
    places = {} if (repository / ".git").exists() else {"GIT_DIR": str(repository), "GIT_WORK_TREE": str(folder)}
    git = functools.partial(_git, repository, **places)
    unknown = f"{repository} lacks the commit {commit[:12]}. Fetch it there."
    git("read-tree", "--no-sparse-checkout", commit, fix=unknown, GIT_INDEX_FILE=str(index))
    git("checkout-index", "--all", f"--prefix={folder}/", GIT_INDEX_FILE=str(index))
    for line in git("ls-tree", "-r", "-z", "--full-tree", commit).split("\0"):
        facts, _, name = line.partition("\t")
        if facts.startswith(_SUBMODULE_MODE):
            modules = repository / git("rev-parse", "--git-path", "modules").rstrip("\n")
            kept = (modules / one for one in _names_of_submodule(folder, name))
            place = (
                repository / name if (repository / name / ".git").exists() else next(filter(Path.is_dir, kept), None)
            )
            if place:  # one that was never fetched is empty in the work tree too
                _write_tree(place, facts.split()[2], folder / name, index)


def _names_of_submodule(folder: Path, path: str) -> list[str]:
    if not (folder / ".gitmodules").is_file():
        return []
    listed = _git(folder, "config", "--file", ".gitmodules", "--list", "-z").split("\0")
    keys = (key for key, _, value in (line.partition("\n") for line in listed) if value == path)
    return [key.removeprefix("submodule.").removesuffix(".path") for key in keys if key.endswith(".path")]


def _untracked(repository: Path, *, is_for_a_ref: bool) -> tuple[Path, ...]:
    """Weights and data that git does not hold are the same for every ref. New source files are not."""
    listing = ("ls-files", "--others", "--exclude-standard", "-z")
    ignored = _git(repository, *listing, "--ignored", "--directory").split("\0")
    new = [name for name in _git(repository, *listing).split("\0") if not (is_for_a_ref and name.endswith(".py"))]
    names = [name for name in map(Path, filter(None, (*ignored, *new))) if "__pycache__" not in name.parts]
    return tuple(repository / name for name in names)


def _smallest(untracked: Iterable[Path]) -> Iterator[Path]:
    """The files of as many of them as fit."""
    found = [files for path in untracked if (files := files_below(path, UNNAMED))]
    size = count = 0
    for files in sorted(found, key=lambda files: sum(files.values())):
        if UNNAMED.covers(size + sum(files.values()), count + len(files)):
            size, count = size + sum(files.values()), count + len(files)
            yield from files


def _remove_what_models_wrote(checkout: Checkout, of_the_ref: set[Path]) -> None:
    """Or a later run would find the export of an earlier one."""
    for path in _files_in(checkout.folder.parent):
        original = checkout.original(path)
        is_ours = original in checkout.tracked or checkout.is_shared(original)
        if original not in of_the_ref and not (is_ours and is_a_copy(path, original)):
            path.unlink()
    for top, _, _ in os.walk(checkout.folder.parent, topdown=False):
        with contextlib.suppress(OSError):  # it is not empty
            Path(top).rmdir()


def _copy(originals: Iterable[Path], repository: Path, folder: Path) -> None:
    for original in originals:
        copy_if_absent(original, Path(os.path.normpath(folder / os.path.relpath(original, repository))))


def _files_in(folder: Path) -> Iterator[Path]:
    """A link to a folder counts as a file."""
    for top, folders, files in os.walk(folder):
        yield from (Path(top, name) for name in files)
        yield from (path for name in folders if (path := Path(top, name)).is_symlink())


def _with_folders(files: set[Path], repository: Path) -> frozenset[Path]:
    folders = {parent for file in files for parent in file.parents if parent.is_relative_to(repository)}
    return frozenset({repository, *files, *folders})


def _drop_unused(parent: Path) -> None:
    for home in parent.glob("*"):
        with contextlib.suppress(OSError):
            if time.time() - home.stat().st_mtime > KEPT_SECONDS and (lease := try_lock(_lease_of(home))):
                with lease:
                    shutil.rmtree(home)


def _git(folder: Path, *arguments: str, fix: str = "", **variables: str) -> str:
    try:
        done = run_tool(["git", *arguments], os.environ | {"GIT_OPTIONAL_LOCKS": "0"} | variables, cwd=folder)
    except FileNotFoundError:
        raise UsageError("A git ref needs git, which is not installed.") from None
    if done.returncode:
        raise UsageError(f"{fix} git says: {' '.join(done.stderr.split())}".strip())
    return done.stdout
