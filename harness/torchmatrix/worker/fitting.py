"""Fits real samples, which the host has decoded, to the inputs that a model takes. The host imports this module too."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Callable, Dict, Sequence, Tuple

import numpy as np

from .protocol import IMAGE, MOST_SAMPLES, SAMPLE
from .protocol.stages import BadModelFile

_LUMA = (0.299, 0.587, 0.114)

SampleFile = Tuple[str, Dict[str, np.ndarray]]  # its name, and its arrays
Resize = Callable[[np.ndarray, int, int], np.ndarray]  # an image with its channels first, a height and a width


@dataclass
class Input:
    names: Sequence[str]  # what it may be called
    shape: tuple[int, ...]
    dtype: str
    spec: dict[str, Any] = field(default_factory=dict)  # from --input-shapes

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    @property
    def takes_images(self) -> bool:
        return len(self.shape) in (3, 4) and (self.shape[-3] in (1, 3) or self.shape[-1] in (1, 3))


def read_samples(names: Sequence[str], folder: Path) -> list[SampleFile]:
    files = []
    for index, name in enumerate(names):
        with np.load(folder / SAMPLE.format(index)) as arrays:
            files.append((name, {key: arrays[key] for key in arrays.files}))
    return files


def fit_samples(
    files: Sequence[SampleFile], inputs: Sequence[Input], normalize: Any, resize: Resize, most: int = MOST_SAMPLES
) -> list[dict[int, np.ndarray]]:
    """For each sample, the inputs that it holds, by their place."""
    if len(files) == 1 and IMAGE in files[0][1]:
        files = [*files, (files[0][0], {IMAGE: files[0][1][IMAGE][:, ::-1]})]  # a second input to check
    return [row for file, arrays in files for row in fit_file(file, arrays, inputs, normalize, resize, most)][:most]


def fit_file(
    file: str,
    arrays: dict[str, np.ndarray],
    inputs: Sequence[Input],
    normalize: Any,
    resize: Resize,
    most: int = MOST_SAMPLES,
) -> list[dict[int, np.ndarray]]:
    if IMAGE in arrays:
        place = next((place for place, one in enumerate(inputs) if one.takes_images), None)
        if place is None:
            shapes = ", ".join(str(one.shape) for one in inputs)
            raise BadModelFile(f"{file} is an image, but no input has 1 or 3 channels ({shapes}). Use .npy files.")
        columns = {place: [_image(arrays[IMAGE], inputs[place], normalize, resize)]}
    elif normalize:
        raise BadModelFile(f"`normalize` is for images, and {file} holds arrays, which are used as they are.")
    else:
        places = _places(list(arrays), inputs, file)
        columns = {place: _split(array, inputs[place], file, most) for place, array in zip(places, arrays.values())}
    if len({len(column) for column in columns.values()}) > 1:
        raise BadModelFile(f"The arrays in {file} hold different numbers of samples.")
    return [dict(zip(columns, row)) for row in zip(*columns.values())]


def resize_to_nearest(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resizes an image by nearest neighbour, for an environment without torch."""
    rows = ((np.arange(height) + 0.5) * image.shape[1] / height).astype(int)
    columns = ((np.arange(width) + 0.5) * image.shape[2] / width).astype(int)
    return np.asarray(image[:, rows][:, :, columns])


def _places(keys: list[str], inputs: Sequence[Input], file: str) -> list[int]:
    places = [place for key in keys for place, one in enumerate(inputs) if key in one.names]
    if len(places) == len(keys):
        return places
    if not places and len(keys) in (1, len(inputs)):
        return list(range(len(keys)))
    taken = ", ".join(min(one.names, default="?") for one in inputs)
    raise BadModelFile(f"{file} holds {', '.join(keys)}, and the model takes {taken}. Name the arrays after those.")


def _split(array: np.ndarray, like: Input, file: str, most: int) -> list[np.ndarray]:
    """The samples in an array, which holds one sample, one without its batch axis, or a stack of either."""
    takes_fractions = like.is_float or "complex" in like.dtype
    if array.dtype.kind == "f" and not takes_fractions and not np.array_equal(array, array.round()):
        raise BadModelFile(f"{file} holds fractions, where the model takes {like.dtype}.")
    shapes = [like.shape, like.shape[1:]] if like.shape[:1] == (1,) else [like.shape]
    if array.shape in shapes:
        return [array.reshape(like.shape)]
    if array.ndim and array.shape[1:] in shapes and len(array):
        return [np.array(item).reshape(like.shape) for item in array[:most]]
    raise BadModelFile(
        f"{file} has shape {array.shape}, where the model takes {like.shape}. "
        "Give samples of one shape, and name that shape with --input-shapes."
    )


def _image(pixels: np.ndarray, like: Input, normalize: Any, resize: Resize) -> np.ndarray:
    channels_last = like.shape[-3] not in (1, 3)
    channels, height, width = (like.shape[-1], *like.shape[-3:-1]) if channels_last else like.shape[-3:]
    image = pixels.transpose(2, 0, 1).astype(np.float32) / 255
    if channels == 1:
        image = (image * _by_channel(_LUMA)).sum(0, keepdims=True)
    image = resize(image, height, width)
    if normalize and not like.is_float:
        raise BadModelFile(f"`normalize` gives fractions, and the model takes {like.dtype}. Remove it.")
    if normalize:
        mean, deviation = map(_by_channel, normalize)
        if len(mean) > channels or len(deviation) > channels:
            raise BadModelFile("`normalize` has three channels, and the model takes one.")
        image = (image - mean) / deviation
    elif not like.is_float:
        image = (255 * image).round()
    elif like.spec.get("low") is not None:
        image = like.spec["low"] + (like.spec["high"] - like.spec["low"]) * image
    return np.broadcast_to(image.transpose(1, 2, 0) if channels_last else image, like.shape).copy()


def _by_channel(values: Sequence[float]) -> np.ndarray:
    return np.array(values, np.float32).reshape(-1, 1, 1)
