"""Lists of arrays, one for each call, as a file without pickle."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import Any

import numpy as np


def save_samples(path: Path, samples: list[list[np.ndarray]]) -> None:
    arrays: dict[str, Any] = {
        f"{sample}_{index}": array for sample, outputs in enumerate(samples) for index, array in enumerate(outputs)
    }
    np.savez(path, counts=[len(outputs) for outputs in samples], **arrays)


def load_samples(path: Path) -> list[list[np.ndarray]]:
    with np.load(path, allow_pickle=False) as arrays:
        return [[arrays[f"{sample}_{i}"] for i in range(count)] for sample, count in enumerate(arrays["counts"])]


def digest_of(arrays: list[np.ndarray]) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()


def complex_as_pairs(array: np.ndarray) -> np.ndarray:
    """As runtimes without complex numbers take and give them: along a new last axis."""
    return np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array


def restored(output: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Undoes what a runtime's interface may do to any output. Core ML, for one, has no scalars, int64 or bool."""
    if like.ndim == 0 and output.size == 1:
        output = output.reshape(())
    if like.dtype.kind == "c":
        return output
    cast = output.astype(like.dtype)
    return cast if like.dtype.kind == "f" or np.array_equal(cast, output) else output
