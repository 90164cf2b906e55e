"""Fits real samples, which the host has decoded, to the inputs that a model takes."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from .. import protocol
from ..messages import ModelSource
from ..protocol import MOST_SAMPLES
from ..stages import BadModelFile
from .inputs import as_arguments, parameter_names
from .nesting import Arguments, tensors_in, with_tensors

_LUMA = (0.299, 0.587, 0.114)


def filled_from_samples(
    source: ModelSource, folder: Path, drawn: list[Arguments], model: Any, program: Any
) -> list[Arguments]:
    """Inputs that a sample does not hold keep their drawn values."""
    files = [(name, _arrays(folder / protocol.SAMPLE.format(index))) for index, name in enumerate(source.samples)]
    if len(files) == 1 and protocol.IMAGE in files[0][1]:
        files.append((files[0][0], {protocol.IMAGE: files[0][1][protocol.IMAGE].flip(1)}))  # a second input to check
    drawn = drawn or [_shaped_like(files[0][1], model, program)]
    example = tensors_in(drawn[0])
    names = _input_names(drawn[0], source, model, program)
    filled: list[Arguments] = []
    for file, arrays in files:
        if protocol.IMAGE in arrays:
            place = next((index for index, tensor in enumerate(example) if _takes_images(tensor)), None)
            if place is None:
                shapes = ", ".join(str(tuple(tensor.shape)) for tensor in example)
                raise BadModelFile(f"{file} is an image, but no input has 1 or 3 channels ({shapes}). Use .npy files.")
            spec = source.shapes[place] if source.shapes else {}
            columns = {place: [_image(arrays[protocol.IMAGE], example[place], spec, source.normalize)]}
        elif source.normalize:
            raise BadModelFile(f"`normalize` is for images, and {file} holds arrays, which are used as they are.")
        else:
            places = _places(list(arrays), names, file)
            columns = {place: _split(array, example[place], file) for place, array in zip(places, arrays.values())}
        if len({len(column) for column in columns.values()}) > 1:
            raise BadModelFile(f"The arrays in {file} hold different numbers of samples.")
        for row in zip(*columns.values()):
            base = drawn[len(filled) % len(drawn)]
            given = dict(zip(columns, row))
            filled.append(with_tensors(base, [given.get(i, tensor) for i, tensor in enumerate(tensors_in(base))]))
    return filled[:MOST_SAMPLES]


def _arrays(path: Path) -> dict[str, torch.Tensor]:
    with np.load(path) as arrays:
        return {name: torch.from_numpy(arrays[name]) for name in arrays.files}


def _shaped_like(arrays: dict[str, torch.Tensor], model: Any, program: Any) -> Arguments:
    if protocol.IMAGE in arrays:
        return as_arguments([None], [torch.zeros(1, 3, *arrays[protocol.IMAGE].shape[:2])], model, program)
    # NumPy's default dtype is seldom the model's.
    tensors = [tensor.float() if tensor.dtype == torch.float64 else tensor for tensor in arrays.values()]
    return as_arguments(list(arrays), tensors, model, program)


def _input_names(example: Arguments, source: ModelSource, model: Any, program: Any) -> list[set[Any]]:
    """What each tensor may be called: by its parameter, or by its label among the shapes."""
    parameters = [*parameter_names(model, program), *[""] * len(example.positional)]
    named = [*zip(parameters, example.positional), *example.keywords.items()]
    names: list[set[Any]] = [{name} for name, value in named for _ in tensors_in(value)]
    if not example.keywords:
        for known, spec in zip(names, source.shapes):
            known.add(spec["name"])
    return names


def _places(keys: list[str], names: list[set[Any]], file: str) -> list[int]:
    places = [index for key in keys for index, known in enumerate(names) if key in known]
    if len(places) == len(keys):
        return places
    if not places and len(keys) in (1, len(names)):
        return list(range(len(keys)))
    taken = ", ".join(min(filter(None, known), default="?") for known in names)
    raise BadModelFile(f"{file} holds {', '.join(keys)}, and the model takes {taken}. Name the arrays after those.")


def _split(array: torch.Tensor, like: torch.Tensor, file: str) -> list[torch.Tensor]:
    """One sample, one without its batch axis, or a stack of either."""
    if array.is_floating_point() and not like.is_floating_point() and not torch.equal(array, array.round()):
        raise BadModelFile(f"{file} holds fractions, where the model takes {like.dtype}.")
    shapes = [like.shape, like.shape[1:]] if like.shape[:1] == (1,) else [like.shape]
    if array.shape in shapes:
        return [array.reshape(like.shape).to(like.dtype)]
    if array.shape[1:] in shapes and len(array):
        return [item.reshape(like.shape).to(like.dtype).clone() for item in array[:MOST_SAMPLES]]
    raise BadModelFile(
        f"{file} has shape {tuple(array.shape)}, where the model takes {tuple(like.shape)}. "
        "Give samples of one shape, and name that shape with --input-shapes."
    )


def _takes_images(tensor: torch.Tensor) -> bool:
    return tensor.dim() in (3, 4) and (tensor.shape[-3] in (1, 3) or tensor.shape[-1] in (1, 3))


def _image(pixels: torch.Tensor, like: torch.Tensor, spec: dict[str, Any], normalize: Any) -> torch.Tensor:
    channels_last = like.shape[-3] not in (1, 3)
    channels, height, width = (like.shape[-1], *like.shape[-3:-1]) if channels_last else like.shape[-3:]
    image = pixels.permute(2, 0, 1)[None].float() / 255
    if channels == 1:
        image = (image * torch.tensor(_LUMA).view(3, 1, 1)).sum(1, keepdim=True)
    if height <= image.shape[2] and width <= image.shape[3]:
        image = functional.interpolate(image, (height, width), mode="area")
    else:
        image = functional.interpolate(image, (height, width), mode="bilinear", align_corners=False)
    if normalize and not like.is_floating_point():
        raise BadModelFile(f"`normalize` gives fractions, and the model takes {like.dtype}. Remove it.")
    if normalize:
        mean, deviation = (torch.tensor(values).view(-1, 1, 1) for values in normalize)
        if len(mean) > channels or len(deviation) > channels:
            raise BadModelFile("`normalize` has three channels, and the model takes one.")
        image = (image - mean) / deviation
    elif not like.is_floating_point():
        image = (255 * image).round()
    elif spec.get("low") is not None:
        image = spec["low"] + (spec["high"] - spec["low"]) * image
    return (image[0].permute(1, 2, 0) if channels_last else image[0]).expand(like.shape).to(like.dtype).contiguous()
