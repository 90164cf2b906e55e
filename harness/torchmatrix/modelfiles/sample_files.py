"""Real inputs. The host decodes them, so that every environment gets the same values."""

import contextlib
import glob
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from torchmatrix.core.errors import UsageError
from torchmatrix.core.files import shown, typed_path
from torchmatrix.core.muted_warnings import muted_warnings
from torchmatrix.modelfiles.identify import identify
from torchmatrix.worker import protocol

LONGEST_SIDE = 2048
LARGEST_ARRAY_BYTES = 2_000_000_000
_SUFFIXES = (".npy", ".npz", ".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".gif")


def find_samples(text: str, folder: Path) -> list[Path]:
    """A file, a folder of them, or a glob."""
    path = typed_path(text, folder.absolute())
    if path.is_file():
        return [path]
    pattern = (
        f"{glob.escape(str(path))}/**"
        if path.is_dir()
        else str(typed_path(text, Path(glob.escape(str(folder.absolute())))))
    )
    found = sorted(map(Path, glob.glob(pattern, recursive=True)))  # noqa: PTH207  # the pattern is absolute
    if samples := [file for file in found if file.suffix.lower() in _SUFFIXES and file.is_file()]:
        return samples
    raise ValueError(f"`{text}` has no image, .npy or .npz file (looked for {path}).")


def write_samples(files: Iterable[Path], folder: Path) -> None:
    for index, file in enumerate(files):
        # Not savez, whose own keywords an array may be named after.
        with zipfile.ZipFile(folder / protocol.SAMPLE.format(index), "w") as archive:
            for name, array in decode(file).items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)


def decode(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            is_numpy = file.read(6).startswith((b"\x93NUMPY", b"PK"))
        return _arrays(path) if is_numpy else {protocol.IMAGE: _pixels(path)}
    except Exception as error:  # damaged bytes can raise anything in a decoder
        cause = str(error)
        with contextlib.suppress(UsageError):
            if "pointer" in (found := identify(path)).description:
                cause = f"it is {found.description}. {found.remedy}"
        raise UsageError(
            f"The sample {shown(path)} is not an image, or numbers saved by NumPy, that can be read: {cause}"
        ) from None


def _arrays(path: Path) -> dict[str, Any]:
    loaded = np.load(path, mmap_mode="r", allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        size, arrays = loaded.nbytes, {"array": loaded}
    else:
        size, arrays = sum(member.file_size for member in loaded.zip.infolist()), loaded
    if size > LARGEST_ARRAY_BYTES:
        raise ValueError(f"it holds more than {LARGEST_ARRAY_BYTES:,} bytes, which is the limit.")
    if not arrays:
        raise ValueError("it holds no array.")
    return {name: _as_torch_takes_it(array) for name, array in arrays.items()}


def _as_torch_takes_it(array: Any) -> Any:
    if array.dtype.kind not in "biufc":
        raise ValueError(f"it holds {array.dtype}.")
    unsigned = array.dtype.kind == "u" and array.itemsize > 1
    return array.astype(np.int64 if unsigned else array.dtype.newbyteorder("="), order="C", copy=False)


def _pixels(path: Path) -> Any:
    with muted_warnings(), Image.open(path) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.mode == "F":
            raise ValueError("its pixels are floats, of no known range. Save them as .npy.")
        if image.mode.startswith("I"):  # 16 bits, which Pillow would clip to 8
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        image = image.convert("RGB")
        image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
        return np.asarray(image)
