"""Fits a data set's samples to the batch size that the model was exported with. It needs no torch."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Iterable, Iterator, Sequence, Tuple

import numpy as np

from . import fitting
from .backends.interface import Arrays
from .protocol import IMAGE
from .protocol.requests import GivenData
from .protocol.stages import BadModelFile
from .protocol.streams import read_stream

Sample = Tuple[Arrays, Any]  # inputs, and a label or None
Shapes = Sequence[Tuple[int, ...]]


def batched(samples: Iterable[Sample], shapes: Shapes) -> Iterator[Sample]:
    """Regroups samples into batches of these shapes. A last partial batch is dropped, and other shapes pass as is."""
    waiting: list[Sample] = []
    for arrays, label in samples:
        rows = _rows_of(arrays, label, shapes)
        if not rows:
            yield arrays, label
        for row in rows:
            waiting.append(row)
            if len(waiting) == shapes[0][0]:
                yield _joined(waiting)
                waiting = []


def _rows_of(arrays: Arrays, label: Any, shapes: Shapes) -> list[Sample]:
    """A sample's rows, each as a batch of one. Empty if the sample needs no fitting, or allows none."""
    found = [array.shape for array in arrays]
    if found == list(shapes) or not all(shapes) or len({shape[0] for shape in shapes}) > 1:
        return []
    row_shapes, is_array = [shape[1:] for shape in shapes], isinstance(label, np.ndarray)
    if found == row_shapes and (label is None or is_array or shapes[0][0] == 1):
        return [([array[None] for array in arrays], label[None] if is_array else label)]
    if not all(found) or [shape[1:] for shape in found] != row_shapes or len({shape[0] for shape in found}) > 1:
        return []
    count = found[0][0]
    if is_array and count == 1:
        label = np.atleast_1d(label)
    if label is not None and not (is_array and label.shape[:1] == (count,)):
        return []
    return [([a[at : at + 1] for a in arrays], label[at : at + 1] if is_array else None) for at in range(count)]


def _joined(rows: list[Sample]) -> Sample:
    if len(rows) == 1:
        return rows[0]
    labels = [label for _, label in rows]
    arrays = [np.concatenate(column) for column in zip(*(arrays for arrays, _ in rows))]
    return arrays, None if labels[0] is None else np.concatenate(labels)


def given_samples(
    data: GivenData, inputs: Sequence[fitting.Input], example: Arrays, normalize: Any, resize: fitting.Resize
) -> Iterator[Sample]:
    """The rows of a data set file, fitted to the inputs. Inputs that it lacks keep the example's values."""
    has_batch = all(array.ndim for array in example) and len({len(array) for array in example}) == 1
    has_batch = has_batch and not (IMAGE in data.keys and any(o.takes_images and len(o.shape) == 3 for o in inputs))
    rows = [fitting.Input(one.names, (1, *one.shape[1:]), one.dtype, one.spec) for one in inputs]
    is_an_input = data.label_key and any(data.label_key in one.names for one in inputs)
    keys = [*data.keys, str(data.label_key)] if is_an_input else data.keys
    for record in read_stream(Path(data.stream)):
        arrays = dict(zip(keys, record))
        is_whole = IMAGE not in arrays and all(any(a.shape == one.shape for one in inputs) for a in arrays.values())
        like, base = (rows, [array[:1] for array in example]) if has_batch and not is_whole else (inputs, example)
        fitted = fitting.fit_file(data.name, arrays, like, normalize if IMAGE in arrays else None, resize)
        if len(fitted) > 1:
            raise BadModelFile(
                f"Each row of {data.name} holds several samples. Keep samples along the first axis only."
            )
        label = record[-1] if data.labelled and not is_an_input else None
        if label is not None and like is rows and label.shape[:1] != (1,):
            label = label[None]
        yield [np.asarray(fitted[0].get(at, array), array.dtype) for at, array in enumerate(base)], label
