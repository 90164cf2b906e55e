"""A project's files as a git ref has them, in a folder of the store. The work tree and its index are not touched."""

import contextlib
import os
import shutil
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from torchmatrix.core.errors import UsageError
from torchmatrix.core.files import digest
from torchmatrix.core.processes import run_tool
from torchmatrix.environments.store import CHECKOUTS, store_root

KEPT_SECONDS = 7 * 24 * 3600
_SUBMODULE_MODE = "160000"


@dataclass(frozen=True)
class Checkout:
    ref: str
    commit: str
    repository: Path
    folder: Path
    tracked: frozenset[Path]  # its files and folders, by their place in the work tree

    def counterpart(self, path: Path) -> Path:
        """Where a file of the work tree is, or would be, at this ref. Any other stays where it is."""
        real = real_place(path)
        return self.folder / real.relative_to(self.repository) if real.is_relative_to(self.repository) else path

    def has(self, path: Path) -> bool:
        return real_place(path) in self.tracked

    def lacks(self, path: Path) -> bool:
        """It lies in the repository, but git cannot tell what it was at this ref."""
        return real_place(path).is_relative_to(self.repository) and not self.has(path)

    def nearest(self, path: Path) -> Path:
        """The work tree's own file if the ref has none."""
        return self.counterpart(path) if self.has(path) else path

    def label(self, path: Path) -> str:
        return f"git:{self.ref}:{path.relative_to(self.folder)}" if path.is_relative_to(self.folder) else str(path)


def real_place(path: Path) -> Path:
    """A link keeps its own name."""
    return path.resolve() if path.is_dir() else path.absolute().parent.resolve() / path.name


def check_out(ref: str, within: Path) -> Checkout:
    repository = Path(
        _git(within, "rev-parse", "--show-toplevel", fix=f"git:{ref} needs a git repository.").rstrip("\n")
    )
    unknown = f"git has no commit `{ref}` here. Check the name, or fetch it: a CI checkout is often shallow."
    commit = _git(repository, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}", fix=unknown).strip()
    parent = store_root() / CHECKOUTS
    folder = parent / f"{commit[:12]}-{digest(repository)[:8]}" / repository.name
    if not folder.is_dir():
        _drop_unused(parent)
        parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=parent) as partial:
            whole = Path(partial, "whole")
            _write_tree(repository, commit, whole / repository.name, Path(partial, "index"))
            (whole / repository.name / ".git").mkdir()  # it marks where imports are looked for
            with contextlib.suppress(OSError):  # another run was first
                whole.rename(folder.parent)
    folder.parent.touch()
    repository = repository.resolve()
    tracked = {repository / path.relative_to(folder) for path in _link_untracked(repository, folder)}
    return Checkout(ref, commit, repository, folder, frozenset(tracked))


def changed_files(one: Checkout, other: Checkout | None) -> list[Path]:
    """The tracked files that differ, by their place in the work tree. Without `other`, from the work tree itself."""
    commits = [one.commit, *([other.commit] if other else [])]
    names = _git(one.repository, "diff", "--name-only", "--no-renames", "--no-relative", "-z", *commits, "--")
    return [one.repository / name for name in names.split("\0") if name]


def _write_tree(repository: Path, commit: str, folder: Path, index: Path) -> None:
    """Unlike `git archive`, this leaves no file out, and it fetches Git LFS files as a checkout does."""
    folder.mkdir(parents=True, exist_ok=True)
    _git(repository, "read-tree", "--no-sparse-checkout", commit, GIT_INDEX_FILE=str(index))
    _git(repository, "checkout-index", "--all", f"--prefix={folder}/", GIT_INDEX_FILE=str(index))
    for line in _git(repository, "ls-tree", "-r", "-z", commit).split("\0"):
        facts, _, name = line.partition("\t")
        if facts.startswith(_SUBMODULE_MODE) and (repository / name / ".git").exists():
            _write_tree(repository / name, facts.split()[2], folder / name, index)


def _link_untracked(repository: Path, folder: Path) -> list[Path]:
    """Weights and data that git does not hold are the same for every ref. New source files are not.

    Returns what is in the folder but those links.
    """
    listing = ("ls-files", "--others", "--exclude-standard", "-z")
    ignored = _git(repository, *listing, "--ignored", "--directory").split("\0")
    new = [name for name in _git(repository, *listing).split("\0") if not name.endswith(".py")]
    names = map(Path, filter(None, (*ignored, *new)))
    wanted = {folder / name for name in names if not any(p.startswith(".") or p == "__pycache__" for p in name.parts)}
    own = []
    for path in (Path(top, name) for top, folders, files in os.walk(folder) for name in (*folders, *files)):
        if not (path.is_symlink() and path.readlink() == repository / path.relative_to(folder)):
            own.append(path)
        elif path not in wanted:  # git has taken it up since, or it is gone
            path.unlink(missing_ok=True)
    for path in wanted:
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(repository / path.relative_to(folder))
    return [folder, *own]


def _drop_unused(parent: Path) -> None:
    for folder in parent.glob("*"):
        with contextlib.suppress(OSError):
            if time.time() - folder.stat().st_mtime > KEPT_SECONDS:
                shutil.rmtree(folder)


def _git(folder: Path, *arguments: str, fix: str = "", **variables: str) -> str:
    try:
        done = run_tool(["git", *arguments], os.environ | {"GIT_OPTIONAL_LOCKS": "0"} | variables, cwd=folder)
    except FileNotFoundError:
        raise UsageError("A git ref needs git, which is not installed.") from None
    if done.returncode:
        raise UsageError(f"{fix} git says: {' '.join(done.stderr.split())}".strip())
    return done.stdout
