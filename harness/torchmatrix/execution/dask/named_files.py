"""The files that a matrix or a model's source names, and which of them are weights or data."""

import contextlib
import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

from torchmatrix.config.matrix import Matrix
from torchmatrix.config.settings import ModelEntry
from torchmatrix.execution.cache.dependencies import file_patterns, strings_in
from torchmatrix.modelfiles.projects import LIST_SUFFIXES

LARGEST_UNNAMED = 10_000_000
_WEIGHTS = {".pt", ".pth", ".pt2", ".ptl", ".ckpt", ".safetensors", ".bin", ".pkl", ".h5", ".gguf", ".weights"}
_WEIGHTS |= {".onnx", ".onnx_data", ".ort", ".pte", ".tflite", ".torchscript", ".jit"}
_DATA = {".npy", ".npz", ".parquet", ".arrow", ".hdf5", ".mat", ".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif"}
_DATA |= {".tiff", ".wav", ".flac", ".mp3", ".ogg", ".mp4"}
# Settings and keys are written in these too, so only `depends_on` can say that such a file is data.
_TEXT_DATA = {".json", ".jsonl", ".csv", ".tsv", ".txt"}
# What save_pretrained writes beside weights.
_BESIDE_WEIGHTS = re.compile(
    r"((adapter|generation|preprocessor|processor|tokenizer)_)?config\.json|.+\.index\.json|.+\.onnx\.data"
    r"|(tokenizer|vocab|special_tokens_map|added_tokens)\.json|(vocab|merges)\.txt|(tokenizer|spiece)\.model"
)
_SECRET_NAME = re.compile(r"secret|credential|passw|service.?account|(^|[^a-z])(token|key|keys|auth)(?![a-z])", re.I)
_SECRET_CONTENT = re.compile(
    rb"(?i)PRIVATE KEY-----|(secret|password|(access|api|auth|refresh).?(key|token))\"\s*:\s*\""
)
_INCLUDE = re.compile(r"(?m)^[\s-]*?(?:-[rc]\s*|--(?:requirement|constraint)[\s=]+)(\S+)")
_OF_A_PROJECT = ("pyproject.toml", "setup.cfg", "requirements.txt", ".python-version")


def named_in_matrix(matrix: Matrix) -> Iterator[Path]:
    """Each by its own name. A worker reads the whole matrix file, so those of other models and profiles count too."""
    for entry in _entries(matrix):
        yield from (one.path for one in (entry.file, entry.reference) if one and not one.built_in)
        yield from (path for path in (entry.weights, entry.dataset) if isinstance(path, Path))
        yield from (path for found in entry.samples for path in found[:1])
    yield from map(Path, filter(os.path.isfile, map(_unescaped, _patterns(matrix))))
    yield from requirement_files(matrix)
    for model in matrix.models:
        yield from map(Path, model.files if not model.built_in else filter(None, [model.source.weights]))
        yield from (*model.samples, *model.spare_samples, *map(Path, model.dataset.files if model.dataset else ()))


def matched_by_depends_on(matrix: Matrix) -> Iterator[Path]:
    patterns = (given + more for given in _patterns(matrix) for more in ("", "/**"))
    return (Path(name) for pattern in patterns for name in glob.glob(pattern, recursive=True))  # noqa: PTH207


def requirement_files(matrix: Matrix) -> set[Path]:
    """Locks and lists of requirements, with those that they include and the project's files beside them."""
    lists = [one.requirements for one in (matrix.settings, *matrix.profiles.values())]
    lists += [entry.requirements for entry in _entries(matrix)]
    origins = [needs.origin for listed in lists for needs in listed if needs.origin]
    to_read = [(origin if origin.is_dir() else origin.parent) / name for origin in origins for name in _OF_A_PROJECT]
    to_read += origins
    found: set[Path] = set()
    while to_read:
        if (path := Path(os.path.normpath(to_read.pop()))) not in found and path.is_file():
            found.add(path)
            included = (path.parent / name for name in _INCLUDE.findall(path.read_text("utf-8", "replace")))
            to_read += (one for one in included if one.suffix in LIST_SUFFIXES)
    return found


def named_in_source(source: Path, among: set[Path]) -> Iterator[Path]:
    """Those that it names, by the end of their path or by their folder. A large one must be unmistakable."""
    if source.suffix != ".py":
        return
    starts = (source.parent, Path.cwd())
    for pattern in set(file_patterns(source)):
        ending = "/".join(part for part in pattern.split("/") if part not in ("", ".", ".."))
        if not re.fullmatch(r"\*\.\w+", ending):
            found = [path for path in among if path.match(ending)]
            exact = {Path(os.path.normpath(start / pattern)) for start in starts}
            yield from (path for path in found if len(found) == 1 or path in exact or is_small(path))
    folders = {Path(os.path.normpath(start / text)) for text in strings_in(source) for start in starts} - set(starts)
    for path in among:
        if path.parent in folders and (is_small(path) or path.with_name("config.json").exists()):  # a pretrained model
            yield path


def is_small(path: Path) -> bool:
    return path.stat().st_size <= LARGEST_UNNAMED


def is_weights_or_data(path: Path, *, declared: bool = False) -> bool:
    """By its format. `declared` is for a file in a folder or a pattern under `depends_on`."""
    suffix = path.suffix.lower()
    if _BESIDE_WEIGHTS.fullmatch(path.name) and any(one.suffix in _WEIGHTS for one in path.parent.iterdir()):
        return not _holds_a_key(path)
    if _SECRET_NAME.search(path.stem) and suffix not in _DATA:  # such as the token.pkl of Google's clients
        return False
    return suffix in _WEIGHTS | _DATA or (declared and suffix in _TEXT_DATA and not _holds_a_key(path))


def _holds_a_key(path: Path) -> bool:
    with contextlib.suppress(OSError), path.open("rb") as file:
        return bool(_SECRET_CONTENT.search(file.read(10_000)))
    return True


def _entries(matrix: Matrix) -> list[ModelEntry]:
    return [entry for settings in (matrix.settings, *matrix.profiles.values()) for entry in settings.models]


def _patterns(matrix: Matrix) -> set[str]:
    return {pattern for entry in _entries(matrix) for pattern in entry.depends_on}


def _unescaped(pattern: str) -> str:
    return re.sub(r"\[([*?[])\]", r"\1", pattern)
