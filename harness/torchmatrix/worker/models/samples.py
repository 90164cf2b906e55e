"""Puts real samples in the place of a model's drawn inputs."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from .. import fitting, protocol
from ..protocol.requests import ModelSource
from .inputs import as_arguments, parameter_names
from .nesting import Arguments, tensors_in, with_tensors


def filled_from_samples(
    source: ModelSource, folder: Path, drawn: list[Arguments], model: Any, program: Any
) -> list[Arguments]:
    return filled_from_files(fitting.read_samples(source.samples, folder), source, drawn, model, program)


def filled_from_files(
    files: list[fitting.SampleFile],
    source: ModelSource,
    drawn: list[Arguments],
    model: Any,
    program: Any,
    most: int = protocol.MOST_SAMPLES,
) -> list[Arguments]:
    """Arguments with the values of sample files. Inputs that a sample does not hold keep their drawn values."""
    drawn = drawn or [_shaped_like(files[0][1], model, program)]
    example, inputs = tensors_in(drawn[0]), described_inputs(drawn[0], source, model, program)
    filled = []
    for number, row in enumerate(fitting.fit_samples(files, inputs, source.normalize, resize, most)):
        base = drawn[number % len(drawn)]
        given = {place: torch.from_numpy(array).to(example[place].dtype) for place, array in row.items()}
        filled.append(with_tensors(base, [given.get(at, tensor) for at, tensor in enumerate(tensors_in(base))]))
    return filled


def described_inputs(example: Arguments, source: ModelSource, model: Any, program: Any) -> list[fitting.Input]:
    tensors = tensors_in(example)
    specs = source.shapes or [{} for _ in tensors]
    return [
        fitting.Input(names, tuple(tensor.shape), str(tensor.dtype).replace("torch.", ""), spec)
        for names, tensor, spec in zip(input_names(example, source, model, program), tensors, specs)
    ]


def input_names(example: Arguments, source: ModelSource, model: Any, program: Any) -> list[list[str]]:
    """What each tensor may be called: by its parameter, or by its label among the shapes."""
    parameters = [*parameter_names(model, program), *[""] * len(example.positional)]
    named = [*zip(parameters, example.positional), *example.keywords.items()]
    names = [[name] for name, value in named for _ in tensors_in(value)]
    if not example.keywords:
        for known, spec in zip(names, source.shapes):
            known.append(spec["name"])
    return [list(filter(None, known)) for known in names]


def _shaped_like(arrays: dict[str, np.ndarray], model: Any, program: Any) -> Arguments:
    if protocol.IMAGE in arrays:
        return as_arguments([None], [torch.zeros(1, 3, *arrays[protocol.IMAGE].shape[:2])], model, program)
    tensors = map(torch.from_numpy, arrays.values())
    # NumPy's default dtype is seldom the model's.
    return as_arguments(list(arrays), [t.float() if t.dtype == torch.float64 else t for t in tensors], model, program)


def resize(image: np.ndarray, height: int, width: int) -> np.ndarray:
    batch = torch.from_numpy(image)[None]
    if height <= image.shape[1] and width <= image.shape[2]:
        return np.asarray(functional.interpolate(batch, (height, width), mode="area")[0])
    return np.asarray(functional.interpolate(batch, (height, width), mode="bilinear", align_corners=False)[0])
