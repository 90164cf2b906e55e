"""The files that make up an artifact."""

from __future__ import annotations

import mmap
import re
import shutil
from pathlib import Path
from typing import Sequence

# TensorProto.external_data, with the key `location`. The onnx package is not installed beside a runtime.
_EXTERNAL_DATA = re.compile(rb"\x6a(?:[\x80-\xff]?[\x00-\x7f])\x0a\x08location\x12([\x80-\xff]?[\x00-\x7f])")


def companions(artifact: Path, suffix: str) -> list[Path]:
    """The files beside an artifact that hold its weights. They may be missing."""
    if suffix == ".xml":
        return [artifact.with_suffix(".bin")] if b'type="Const"' in artifact.read_bytes() else []
    return _external_data(artifact) if suffix == ".onnx" and artifact.stat().st_size else []


def _external_data(model: Path) -> list[Path]:
    names = set()
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for start, varint in [(match.end(), match[1]) for match in _EXTERNAL_DATA.finditer(content)]:
            length = sum((byte & 0x7F) << (7 * place) for place, byte in enumerate(varint))
            names.add(content[start : start + length].decode(errors="surrogateescape"))
    # ONNX forbids a location outside the model's folder, and the runtime will say so.
    inside = (name for name in sorted(names) if not Path(name).is_absolute() and ".." not in Path(name).parts)
    return [model.parent / name for name in inside]


def files_in(artifact: Path, suffix: str) -> list[Path]:
    if artifact.is_dir():
        return sorted(path for path in artifact.rglob("*") if path.is_file())
    return [artifact, *(path for path in companions(artifact, suffix) if path.is_file())]


def copy_artifact(artifact: Path, suffix: str, folder: Path) -> Path:
    """Copies an artifact with its weights. The copy ends in `suffix`, by which runtimes tell its format."""
    copy = folder / (artifact.name if artifact.suffix == suffix else artifact.stem + suffix)
    if artifact.is_dir():
        shutil.copytree(artifact, copy, copy_function=shutil.copyfile)
        return copy
    for file in files_in(artifact, suffix):
        destination = copy if file == artifact else folder / file.relative_to(artifact.parent)
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, destination)
    return copy


def artifacts_at(path: Path, suffixes: Sequence[str]) -> list[Path]:
    """The artifact at this path or, as exporters often return a folder, those in it of the first format it has."""
    if path.suffix in suffixes:
        return [path]
    found = (sorted(path.glob(f"*{suffix}")) for suffix in suffixes) if path.is_dir() else ()
    return next(filter(None, found), [])
