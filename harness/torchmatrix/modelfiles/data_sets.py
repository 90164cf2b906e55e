"""A data set that matrix.yaml names: an .npz file, or a folder of images with a subfolder for each class."""

import contextlib
import itertools
import math
import os
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from torchmatrix.core.errors import UsageError
from torchmatrix.core.files import digest, shown, typed_path
from torchmatrix.core.grouping import grouped
from torchmatrix.modelfiles.identify import identify
from torchmatrix.modelfiles.sample_files import IMAGE_SUFFIXES, as_torch_takes_it, decode, sort_out
from torchmatrix.worker import protocol

LABEL_KEYS = ("labels", "label", "targets", "target", "y")
Row = list[Any]  # one sample's arrays, and then any label
Classes = list[str] | Mapping[str, int]  # all of a model's in their order, or the numbers of some


def find_data_set(text: str, folder: Path) -> Path:
    path = typed_path(text, folder.absolute())
    if not path.exists():
        raise ValueError(f"There is no data set {text} (looked for {path}).")
    return path


@dataclass(frozen=True)
class DataFiles:
    path: Path
    keys: tuple[str, ...]  # of the inputs
    labelled: bool
    stamp: str  # it changes with any of the files
    images: tuple[tuple[Path, int], ...] = ()  # each with its class
    label_key: str | None = None
    count: int = 0  # of its samples
    left_out: tuple[tuple[str, int], ...] = ()  # how many files, by the reason or their suffix
    ordered_classes: int | None = None  # how many, if only their order gives them their numbers

    def __repr__(self) -> str:
        return f"DataFiles({self.path}, {self.stamp})"

    @property
    def files(self) -> list[Path]:
        return [file for file, _ in self.images] or [self.path]

    def rows(self) -> Iterator[Row]:
        """The samples, with one in memory at a time."""
        for file, number in self.images:
            yield [*decode(file).values(), *([np.array(number)] if self.labelled else [])]
        if not self.images:
            with _reading(self.path), zipfile.ZipFile(self.path) as archive, contextlib.ExitStack() as stack:
                names = [*self.keys, *filter(None, [self.label_key])]
                columns = [_rows_in(stack.enter_context(archive.open(f"{name}.npy"))) for name in names]
                yield from map(list, zip(*columns, strict=True))


def read_data_set(path: Path, classes: Classes | None = None) -> DataFiles:
    return _of_folder(path, classes) if path.is_dir() else _of_arrays(path)


def _stamp(files: list[Path]) -> str:
    stats = ((str(file), file.stat()) for file in files)
    return digest([(name, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns) for name, facts in stats])


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX"))


def _files_in(folder: Path) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise UsageError(f"Cannot read {error.filename}, which is part of the data set: {error.strerror}.")

    found = []
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        folders[:] = [name for name in folders if not _is_hidden(name)]
        found += [Path(parent, name) for name in names if not _is_hidden(name)]
    return sorted(found)


def _of_folder(path: Path, classes: Classes | None) -> DataFiles:
    entries = sorted(one for one in path.iterdir() if not _is_hidden(one.name))
    folders = [one for one in entries if one.is_dir()]
    everything, left_out = sort_out(_files_in(path), IMAGE_SUFFIXES)
    by_folder = grouped((file.relative_to(path).parts[0], file) for file in everything)
    by_class = [by_folder.get(folder.name, []) for folder in folders]
    if not everything:
        raise UsageError(f"The data set {shown(path)} has no image. Give it a subfolder of images for each class.")
    if any(by_class) and (loose := [file for file in everything if file.parent == path]):
        raise UsageError(f"{shown(loose[0])} is in no class's subfolder. Move it into one, or out of the data set.")
    if any(by_class) and (dead := [one for one in entries if not one.suffix and not one.exists()]):
        raise UsageError(
            f"{shown(dead[0])} is a dead link, where a class's subfolder may have been. Mend or remove it."
        )
    names = [folder.name for folder in folders] if any(by_class) else []
    numbers = _named_numbers(names, classes, path) if classes else _class_numbers(names, path)
    # The classes take turns, so that the first samples stand for all.
    turns = itertools.zip_longest(*([(file, n) for file in files] for files, n in zip(by_class, numbers, strict=False)))
    images = [image for turn in turns for image in turn if image] or [(file, 0) for file in everything]
    has_numbers = isinstance(classes, Mapping) or (not classes and all(name.isdecimal() for name in names))
    ordered, counts = None if has_numbers else len(classes or names), tuple(sorted(left_out.items()))
    stamp = digest(_stamp(everything), names, numbers, ordered, counts)
    return DataFiles(path, (protocol.IMAGE,), bool(names), stamp, tuple(images), None, len(images), counts, ordered)


def _named_numbers(names: list[str], classes: Classes, path: Path) -> list[int]:
    if not names:
        raise UsageError(f"`classes` names subfolders, and {shown(path)} has none with images. Add them, or drop it.")
    numbers = classes if isinstance(classes, Mapping) else {name: place for place, name in enumerate(classes)}
    for name in names:
        if name not in numbers:
            raise UsageError(f"The subfolder {shown(path / name)} is not under `classes`. Add it there.")
        if isinstance(classes, list) and classes.count(name) > 1:
            raise UsageError(f"`classes` lists {name} twice. Give each folder its number, like {{{name}: 3}}.")
    return [numbers[name] for name in names]


def _class_numbers(names: list[str], path: Path) -> list[int]:
    """Numbers the classes in text order, as torchvision's ImageFolder does. Folders that are numbers must agree."""
    places = list(range(len(names)))
    if all(name.isdecimal() for name in names) and [int(name) for name in names] != places:
        raise UsageError(
            f"The subfolders of {shown(path)} are numbers, but in text order they are {', '.join(names[:4])}…, "
            "so their classes are unclear. Name them 0 to N with leading zeros, such as 00 to 11, "
            "or give each its number under `classes:` in matrix.yaml."
        )
    return places


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # damaged bytes can raise anything in a decoder
        cause = str(error)
        if (found := identify(path)).is_a_pointer:
            cause = f"it is {found.description}. {found.remedy}"
        raise UsageError(
            f"The data set {shown(path)} is not an .npz file of numbers that can be read: {cause}"
        ) from None


def _of_arrays(path: Path) -> DataFiles:
    with _reading(path), zipfile.ZipFile(path) as archive:
        counts = {}
        for name in archive.namelist():
            with archive.open(name) as member:
                shape, _, dtype = _header(member)
            if dtype.kind not in "biufc":
                raise ValueError(f"`{name.removesuffix('.npy')}` holds {dtype}. Give classes as their numbers.")
            counts[name.removesuffix(".npy")] = shape[0] if shape else 0
    label_keys = [name for key in LABEL_KEYS for name in counts if name.lower() == key][:1]
    keys = tuple(name for name in counts if name not in label_keys)
    if not keys:
        held = ", ".join(counts) or "nothing"
        raise UsageError(f"The data set {shown(path)} holds {held}. It needs inputs, and may have one array `labels`.")
    if len(set(counts.values())) > 1 or not all(counts.values()):
        listed = ", ".join(f"{name} has {count}" for name, count in counts.items())
        raise UsageError(f"The arrays of {shown(path)} must have one row for each sample, but {listed}.")
    label_key = next(iter(label_keys), None)
    return DataFiles(path, keys, bool(label_keys), _stamp([path]), label_key=label_key, count=counts[keys[0]])


def _header(member: IO[bytes]) -> tuple[tuple[int, ...], bool, Any]:
    version = np.lib.format.read_magic(member)
    read = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    return read(member)


def _rows_in(member: IO[bytes]) -> Iterator[Any]:
    """The rows of an archive's member, one by one. NumPy would read it whole."""
    shape, is_column_major, dtype = _header(member)
    if is_column_major:  # its rows are scattered, as after a transposition
        rows = iter(np.frombuffer(member.read(), dtype).reshape(shape, order="F"))
    else:
        size = math.prod(shape[1:]) * dtype.itemsize
        rows = (np.frombuffer(member.read(size), dtype).reshape(shape[1:]) for _ in range(shape[0]))
    return (as_torch_takes_it(np.asarray(row)) for row in rows)
