"""Lists of arrays, one after another in a file, so that only one is in memory."""

from __future__ import annotations

from pathlib import Path
from typing import IO, Iterable, Iterator, Sequence

import numpy as np

_COUNT_BYTES = 4


def write_record(file: IO[bytes], arrays: Sequence[np.ndarray]) -> None:
    file.write(len(arrays).to_bytes(_COUNT_BYTES, "little"))
    for array in arrays:
        np.save(file, array, allow_pickle=False)


def write_stream(path: Path, records: Iterable[Sequence[np.ndarray]]) -> None:
    with path.open("wb") as file:
        for arrays in records:
            write_record(file, arrays)


def read_stream(path: Path) -> Iterator[list[np.ndarray]]:
    with path.open("rb") as file:
        for count in iter(lambda: file.read(_COUNT_BYTES), b""):
            yield [np.load(file, allow_pickle=False) for _ in range(int.from_bytes(count, "little"))]
