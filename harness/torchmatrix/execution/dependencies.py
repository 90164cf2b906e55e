"""Fingerprints of the local files, folders and variables that a model used."""

import ast
import contextlib
import glob
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from torchmatrix.files import digest, file_digest
from torchmatrix.plan.models import Model

MOST_DIGESTS = 50  # of a model, in results.json
LARGEST_HASHED_BYTES = 500_000_000  # beyond it, size and times stand in for the content

Read = tuple[str, str]  # a kind (file, folder, pattern or variable) and a name


def with_named_files(reads: Iterable[Read]) -> set[Read]:
    """Adds the files that local source names, since native code opens them unseen by Python."""
    found = set(reads)
    for source in [Path(name) for kind, name in found if kind == "file" and name.endswith(".py")]:
        for pattern in _file_patterns(source):
            found |= {("pattern", str(Path(glob.escape(str(f)), pattern))) for f in (source.parent, Path.cwd())}
            if "/" not in pattern:  # the last part of a joined path
                found.add(("pattern", str(Path(glob.escape(str(source.parent)), "*", pattern))))
    return found


def fingerprint(read: Read) -> str:
    kind, name = read
    if kind == "variable":
        return digest(os.environ.get(name))
    if kind == "folder":
        # Sizes and times only: the files that Python opened are hashed in their own right.
        return digest([(path.name, _stamp(path) if path.is_file() else None) for path in _paths(read)])
    return digest([(str(path), _content(path)) for path in _paths(read)])


def digests_of(model: Model, reads: Iterable[Read]) -> dict[str, str]:
    """Of the model's files and its project's modules. They are the same in any checkout, so nights can be compared."""
    homes = [Path.cwd(), *map(Path, model.source.first_paths + model.source.last_paths)]
    modules = sorted(Path(name) for kind, name in reads if kind == "file" and name.endswith(".py"))
    found, folder = dict[str, str](), Path(model.source.file).parent
    for path in (*map(Path, model.files), *(path for path in modules if any(map(path.is_relative_to, homes)))):
        with contextlib.suppress(OSError):
            if len(found) < MOST_DIGESTS and (stamp := _stamp(path))[0] <= LARGEST_HASHED_BYTES:
                found[os.path.relpath(path, folder)] = _hashed(path, stamp)[:12]
    return found


def changed_since(reads: Iterable[Read], moment_ns: int) -> bool:
    return any(path.is_file() and _stamp(path)[2] >= moment_ns for read in reads for path in _paths(read))


def _paths(read: Read) -> list[Path]:
    kind, name = read
    if kind in ("pattern", "folder"):
        pattern = name if kind == "pattern" else f"{glob.escape(name)}/*"
        return sorted(map(Path, glob.glob(pattern, recursive=True)))  # noqa: PTH207  # patterns are absolute
    return [Path(name)] if kind == "file" and os.access(name, os.F_OK) else []


def _stamp(path: Path) -> tuple[int, int, int]:
    facts = path.stat()
    return facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns


def _content(path: Path) -> str | None:
    try:
        return _hashed(path, _stamp(path)) if path.is_file() else None
    except OSError as error:
        return error.strerror


@cache
def _hashed(path: Path, stamp: tuple[int, int, int]) -> str:
    return file_digest(path) if stamp[0] <= LARGEST_HASHED_BYTES else digest(stamp)


def _file_patterns(source: Path) -> Iterator[str]:
    with contextlib.suppress(OSError, SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        for node in ast.walk(ast.parse(source.read_bytes())):
            parts = node.values if isinstance(node, ast.JoinedStr) else [node]
            texts = [part.value if isinstance(part, ast.Constant) else None for part in parts]
            pattern = "".join(glob.escape(text) if isinstance(text, str) else "*" for text in texts)
            # A leading field is a folder that we cannot know.
            pattern = re.sub(r"\*+", "*", pattern).removeprefix("*/")
            if re.fullmatch(r"[^\n\0]{1,200}\.[A-Za-z]\w{0,11}", pattern):
                yield pattern
