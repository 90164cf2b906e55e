"""Checks an artifact that is given as a model, and its reference, before any environment is built."""

import contextlib
import zipfile
from pathlib import Path

from torchmatrix.config.backends import built_in
from torchmatrix.config.settings import ModelEntry
from torchmatrix.core.errors import UsageError
from torchmatrix.core.files import shown
from torchmatrix.modelfiles.identify import identify
from torchmatrix.modelfiles.sample_files import LARGEST_ARRAY_BYTES
from torchmatrix.modelfiles.saved_file import SavedFile
from torchmatrix.worker.artifacts.contents import companions, files_in
from torchmatrix.worker.artifacts.recordings import read_recording

# Compiled code has no mark of its own. With a reference, its name tells what it is.
_KNOWN_BY_SUFFIX = (*built_in()["tvm"].loads, *built_in()["tensorrt"].loads)


def artifact_format(file: SavedFile) -> str:
    if file.kind == "torchscript":
        return built_in()["torchscript"].loads[0]
    if file.kind == "artifact" or (file.path.suffix in _KNOWN_BY_SUFFIX and not file.is_a_pointer):
        return file.artifact_format or file.path.suffix
    fix = file.remedy if file.kind == "other" else "A reference is for an artifact, such as an .onnx file. Drop it."
    raise UsageError(f"{shown(file.path)} is {file.description}. {fix}")


def artifact_files(artifact: Path, suffix: str) -> list[Path]:
    for path in [] if artifact.is_dir() else companions(artifact, suffix):
        if not path.is_file():
            raise UsageError(f"{shown(artifact)} keeps its weights in {shown(path)}, which is missing. Put it there.")
    files = files_in(artifact, suffix)
    for path in files:
        if path.stat().st_size < 1000 and (found := identify(path)).is_a_pointer:
            raise UsageError(f"{shown(path)} is {found.description}. {found.remedy}")
    return files


def is_recording(path: Path) -> bool:
    with contextlib.suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return all(name.endswith(".npy") for name in archive.namelist())
    return path.suffix == ".npz"


def reference_model(path: Path) -> SavedFile:
    file = identify(path)
    if file.kind == "artifact":
        raise UsageError(
            f"The reference {shown(path)} is {file.description}. Give a PyTorch model or an .npz file. "
            "To record this one's outputs, run it with --keep-artifacts."
        )
    return file


def check_artifact_entry(entry: ModelEntry) -> None:
    """For one whose reference is a recording, or that has none."""
    if entry.weights or entry.weights_key:
        raise UsageError(f"{shown(entry.file.path)} has weights of its own. Weights go with a model as its reference.")
    if not entry.reference:
        return
    path = entry.reference.path
    if entry.samples or entry.input_shapes:
        raise UsageError(f"{shown(path)} holds the inputs of {entry.called}. Drop its samples and input shapes.")
    if (found := identify(path)).is_a_pointer:
        raise UsageError(f"{shown(path)} is {found.description}. {found.remedy}")
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > LARGEST_ARRAY_BYTES:
                raise ValueError(f"it holds more than {LARGEST_ARRAY_BYTES:,} bytes, which is the limit.")
        read_recording(path)
    except Exception as error:  # damaged bytes can raise anything in a decoder
        raise UsageError(f"The reference {shown(path)} is not a recording that can be read: {error}") from None
