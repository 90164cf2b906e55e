"""All files of a project that a model could read. Native code reads them unseen, so the cache counts every one."""

import contextlib
import os
import stat
from collections.abc import Collection, Iterator
from pathlib import Path

from torchmatrix.core.own_files import ARTIFACTS_MARK, REPORT_FILES, kind_of
from torchmatrix.core.run_scope import cached_for_run

MOST_FILES = 20_000
# They belong to version control, editors, tools and package managers.
_SKIPPED_FOLDERS = {".git", ".hg", ".svn", ".idea", ".vscode", ".hypothesis", ".nox", ".tox"}
_SKIPPED_FOLDERS |= {"__pycache__", ".ipynb_checkpoints", "node_modules"}
# A folder with one of these is an environment, a tool's cache or ours. The lock covers what matters of them.
_MARKS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", "locks/machine", ARTIFACTS_MARK)
_WRITTEN_DURING_RUNS = (".log", ".pid", ".partial", "nohup.out")


class TooManyFiles(OSError):
    pass


def project_files(top: Path, ignored: Collection[str]) -> list[Path]:
    """All files of a project that a model could read, since native code reads them unseen.

    It leaves out torchmatrix's own reports, plans and history, and the file that our output goes to.
    """
    files, ours = [], _our_streams()
    for path, facts in _walk(top, set()):
        if str(path) not in ignored and (facts.st_dev, facts.st_ino) not in ours and not _is_ours(path):
            files.append(path)
        if len(files) > MOST_FILES:
            raise TooManyFiles(f"{top} holds over {MOST_FILES:,} files")
    return sorted(files)


def _walk(folder: Path, visited: set[Path]) -> Iterator[tuple[Path, os.stat_result]]:
    """The files below a folder, through links too. What we may not read, the model may not either."""
    if (real := folder.resolve()) in visited:
        return
    visited.add(real)
    paths: list[Path] = []
    with contextlib.suppress(PermissionError, FileNotFoundError, NotADirectoryError):
        paths = list(folder.iterdir())
    for path in paths:
        try:
            facts = path.stat()
        except OSError:
            continue
        if stat.S_ISDIR(facts.st_mode) and not _is_skipped(path):
            yield from _walk(path, visited)
        elif stat.S_ISREG(facts.st_mode) and not path.name.endswith(_WRITTEN_DURING_RUNS):
            yield path, facts


def _is_skipped(folder: Path) -> bool:
    if folder.name in _SKIPPED_FOLDERS or any(os.access(folder / mark, os.F_OK) for mark in _MARKS):
        return True
    return folder.name == "repro" and _is_ours(folder.with_name("results.json"))


def _is_ours(path: Path) -> bool:
    try:
        return (path.name in REPORT_FILES or path.suffix == ".json") and _has_our_content(path, path.stat().st_ctime_ns)
    except OSError:
        return False


@cached_for_run
def _has_our_content(path: Path, _changed_ns: int) -> bool:
    return kind_of(path) is not None


def _our_streams() -> set[tuple[int, int]]:
    found = set()
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):
            facts = os.fstat(descriptor)
            found.add((facts.st_dev, facts.st_ino))
    return found
