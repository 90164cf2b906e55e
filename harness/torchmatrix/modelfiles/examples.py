"""Turns the example inputs that a saved graph holds into shapes to draw more inputs from."""

import dataclasses
import io
import zipfile
from typing import Any

import numpy as np

from torchmatrix.modelfiles.input_shapes import INTEGER_RANGES, InputShape, parse_shapes
from torchmatrix.modelfiles.pickled import Reader, Tensor, read_member


def traced_example(archive: zipfile.ZipFile, root: str) -> tuple[tuple[InputShape, ...], Any]:
    """The shapes and how they nest. torch 2 stores tensors like the example's, but filled with leftover memory."""
    found: list[Tensor] = []
    layout = _layout(Reader.of_member(archive, f"{root}traced_inputs.pkl").load()["forward"], found)
    return tuple(map(_shaped_like, found)), layout


def exported_example(archive: zipfile.ZipFile, member: str) -> tuple[InputShape, ...]:
    found: list[Tensor] = []
    with zipfile.ZipFile(io.BytesIO(read_member(archive, member))) as saved:
        root = saved.namelist()[0].partition("/")[0]
        _layout(Reader.of_member(saved, f"{root}/data.pkl").load(), found)
        return tuple(_ranged_like(tensor, read_member(saved, f"{root}/data/{tensor.storage.key}")) for tensor in found)


def _layout(value: Any, found: list[Tensor]) -> Any:
    if isinstance(value, dict):
        return {key: _layout(item, found) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_layout(item, found) for item in value]
    if isinstance(value, Tensor):
        found.append(value)
    return None


def _shaped_like(tensor: Tensor) -> InputShape:
    (shape,) = parse_shapes(f"{list(tensor.shape)}:{tensor.storage.dtype}")
    return shape


def _ranged_like(tensor: Tensor, stored: bytes) -> InputShape:
    """Integers keep the example's range, and so do floats that look like pixels."""
    shape = _shaped_like(tensor)
    if shape.dtype in INTEGER_RANGES:
        values = tensor.values(stored)
        low, high = int(values.min()), int(values.max())
        # Ids of all zeros or all ones are a dummy. Kept so, they would never vary.
        return (
            dataclasses.replace(shape, low=0, high=1)
            if 0 <= low <= high <= 1
            else dataclasses.replace(shape, low=low, high=high)
        )
    if shape.dtype.startswith("float") and 0 <= (values := tensor.values(stored)).min() < values.max() < np.inf:
        return dataclasses.replace(shape, low=0, high=int(np.ceil(values.max())))
    return shape
