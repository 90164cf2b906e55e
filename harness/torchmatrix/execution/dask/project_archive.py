"""The user's files, packed for a worker that shares no disk with us. Each keeps its path, below a folder there."""

import glob
import io
import os
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

from torchmatrix.config.backends import built_in, installed_plugins
from torchmatrix.config.config_file import find_config
from torchmatrix.config.matrix import Matrix
from torchmatrix.config.selection import Selection
from torchmatrix.core.errors import UsageError
from torchmatrix.core.records import CellResult

MOST_BYTES = 1_000_000_000
MOST_FILES = 50_000
LARGEST_UNNAMED = 10_000_000
_SOURCES = (".py", ".toml", ".lock", ".txt", ".cfg", ".in", ".yaml", ".yml")
# A folder with one of these is an environment, a cache, a report or our store.
_NOT_THE_PROJECTS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", "junit.xml", "locks/machine")


def pack_project(matrix: Matrix, flags: Selection) -> bytes:
    files: dict[Path, int] = {}
    for path in _wanted(matrix, flags):
        files[path] = path.stat().st_size
        if len(files) > MOST_FILES:
            raise UsageError(f"The models' folders have over {MOST_FILES:,} files to send. Run from a smaller folder.")
    if (total := sum(files.values())) > MOST_BYTES:
        raise UsageError(
            f"The models and their folders hold {total / 1e9:.1f} GB, and the limit for a cluster is 1 GB. The largest "
            f"file is {max(files, key=files.__getitem__)}. Let build() fetch large files, or use --shard."
        )
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", strict_timestamps=False) as archive:
        for path in files:
            archive.write(path)
        for root in {parent for path in files for parent in path.parents if (parent / ".git").exists()}:
            archive.mkdir(str(root / ".git").lstrip("/"))  # it marks where imports are looked for
    return packed.getvalue()


def _wanted(matrix: Matrix, flags: Selection) -> Iterator[Path]:
    own = [model for model in matrix.models if not model.built_in]
    backends = (entry.backend for entry in matrix.settings.backends)
    plugins = [one.file for one in backends if one.name not in built_in() and one.name not in installed_plugins()]
    named = [find_config(flags.config), *plugins, *flags.requirements]
    named += [path for model in own for path in model.files] + [p for m in matrix.models for p in m.samples]
    named += [path for model in matrix.models for path in model.spare_samples]
    named += [path for model in matrix.models if model.dataset for path in model.dataset.files]
    named += [model.source.weights for model in matrix.models]
    patterns = (given + more for model in own for given in model.depends_on for more in ("", "/**"))
    named += [path for pattern in patterns for path in glob.glob(pattern, recursive=True)]  # noqa: PTH207  # absolute
    yield from (path for name in named if name and (path := Path(os.path.abspath(name))).is_file())  # noqa: PTH100
    here = Path.cwd()
    folders = {Path(name) for model in own for name in (*model.source.first_paths, *model.source.last_paths)}
    for folder in sorted(folders | {plugin.parent for plugin in plugins} | {here}):
        # Data comes along only from the folder of the run, and only for models that may read it.
        yield from _walk(folder, everything=bool(own) and folder.is_relative_to(here))


def _walk(top: Path, *, everything: bool) -> Iterator[Path]:
    """Hidden files stay here, since they often hold secrets."""
    for name, folders, files in os.walk(top):
        folder = Path(name)
        folders[:] = [one for one in folders if _is_the_projects(folder / one)]
        for path in (folder / one for one in files if not one.startswith(".")):
            is_wanted = everything or path.suffix in _SOURCES
            if is_wanted and os.access(path, os.R_OK) and path.is_file() and path.stat().st_size <= LARGEST_UNNAMED:
                yield path


def _is_the_projects(folder: Path) -> bool:
    if folder.name.startswith(".") or folder.name in ("__pycache__", "node_modules"):
        return False
    return not any(os.path.exists(folder / mark) for mark in _NOT_THE_PROJECTS)  # noqa: PTH110  # never raises


def left_behind(cell: CellResult) -> str | None:
    """The file that a cell failed for want of, if we have it. Then the fault is ours."""
    message = cell.message or ""
    if not cell.failed or not re.search("FileNotFoundError|No such file|not found|does not exist", message):
        return None
    words = (*re.findall(r"['\"]([^'\"\n]+)['\"]", message), *message.split())
    return next((word for word in words if re.search(r"\w", word) and os.path.isfile(word)), None)  # noqa: PTH113
