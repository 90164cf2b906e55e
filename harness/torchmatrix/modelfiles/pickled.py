"""The structure of what torch pickled, with every class and function replaced by an inert stand-in."""

import io
import pickle
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from torchmatrix.worker.pickles import Inert, children, is_harmless, is_module, stand_in

LARGEST_PICKLE_BYTES = 200_000_000  # without its tensors, which are stored beside it
DEEPEST = 64
_STORAGES = {
    "Float": "float32",
    "Double": "float64",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Bool": "bool",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}


@dataclass(frozen=True)
class Storage:
    key: str
    dtype: str
    device: str
    count: int

    @property
    def least_bytes(self) -> int:
        return self.count * (np.dtype(self.dtype).itemsize if self.dtype in np.sctypeDict else 1)


@dataclass(frozen=True)
class Tensor:
    storage: Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def values(self, stored: bytes) -> np.ndarray:
        size = np.dtype(self.storage.dtype).itemsize
        return np.ndarray(self.shape, self.storage.dtype, stored, self.offset * size, [s * size for s in self.strides])


def _first(value: Any, *_: Any) -> Any:
    return value


_UNDERSTOOD: dict[str, Callable[..., Any]] = {
    "_rebuild_tensor": lambda storage, offset, shape, strides, *_: Tensor(storage, offset, shape, strides),
    "_rebuild_parameter": _first,
    "_rebuild_from_type": lambda rebuild, _type, arguments, _state: rebuild(*arguments),
    "restore_type_tag": _first,
    "build_tensorlist": _first,
}


class Reader(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin-1")
        self.names: set[str] = set()
        self.storages: dict[str, Storage] = {}

    @classmethod
    def of_member(cls, archive: zipfile.ZipFile, name: str) -> "Reader":
        return cls(io.BytesIO(read_member(archive, name)))

    @property
    def code(self) -> list[str]:
        """What a real load would import and call, beyond building tensors."""
        return sorted(name for name in self.names if not is_harmless(name))

    def find_class(self, module: str, name: str) -> Any:
        self.names.add(f"{module}.{name}")
        understood = [f for start, f in _UNDERSTOOD.items() if name.startswith(start) and module.startswith("torch.")]
        # Wrapped, since a pickle can set attributes on whatever it is handed.
        return (lambda *arguments: understood[0](*arguments)) if understood else stand_in(module, name)

    def persistent_load(self, identity: Any) -> Any:
        if identity[0] != "storage":  # the old format also stores each module's class this way
            return identity[1]
        kind = identity[1].origin.rpartition(".")[2].removesuffix("Storage")
        storage = Storage(str(identity[2]), _STORAGES.get(kind, kind.lower()), str(identity[3]), int(identity[4]))
        return self.storages.setdefault(storage.key, storage)


def read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    if archive.getinfo(name).file_size > LARGEST_PICKLE_BYTES:
        raise ValueError(f"{name} in it is larger than {LARGEST_PICKLE_BYTES:,} bytes, which is the limit")
    return archive.read(name)


def named_tensors(value: Any) -> Iterator[tuple[str, Tensor]]:
    """Each tensor with its dotted name. A container is visited once, since a pickle can refer to it many times."""
    seen: set[int] = set()

    def walk(holder: Any, prefix: str, depth: int) -> Iterator[tuple[str, Tensor]]:
        scripted = isinstance(holder, Inert) and isinstance(holder.state, dict) and not is_module(holder)
        for key, item in children(holder.state if scripted and holder.origin.startswith("__torch__") else holder):
            if isinstance(item, Tensor):
                yield prefix + key, item
            elif id(item) not in seen and depth:
                seen.add(id(item))
                yield from walk(item, f"{prefix}{key}.", depth - 1)

    return walk(value, "", DEEPEST)
