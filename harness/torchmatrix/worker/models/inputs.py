"""Draws a model's inputs under several seeds, from its inputs() or from shapes."""

from __future__ import annotations

import inspect
import random
from collections.abc import Mapping
from typing import Any, Callable

import numpy as np
import torch

from ..protocol import SEEDS
from ..protocol.requests import ModelSource
from ..protocol.stages import BadModelFile
from .nesting import Arguments, map_tensors, tensors_in, with_tensors
from .saved import program_arguments


def seed_all(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def draw_inputs(source: ModelSource, inputs: Callable[[], Any] | None, model: Any, program: Any) -> list[Arguments]:
    """The model's inputs under each seed. Empty if only real samples say what the model takes."""
    drawn = [draw_one(source, inputs, model, program, seed) for seed in SEEDS] if source.shapes or inputs else []
    if not drawn and not source.samples:
        raise BadModelFile("The file has no inputs(). Add one, or give --input-shapes.")
    layouts = [repr(map_tensors(lambda t: (t.dtype, list(t.shape)), a.keywords or a.positional)) for a in drawn]
    for layout in layouts:
        if layout != layouts[0]:
            raise BadModelFile(
                f"inputs() returned {layouts[0]} and then {layout}. Only the tensors' values may differ between calls."
            )
    return drawn


def draw_one(source: ModelSource, inputs: Callable[[], Any] | None, model: Any, program: Any, seed: int) -> Arguments:
    seed_all(seed)
    if inputs and not source.shapes:
        return _from_hook(inputs())
    tensors = [_random(**{key: value for key, value in spec.items() if key != "name"}) for spec in source.shapes]
    if source.layout and not program:
        return Arguments(tuple(with_tensors(source.layout, tensors, type(None))), {})
    return as_arguments([spec["name"] for spec in source.shapes], tensors, model, program)


def as_arguments(names: list[str | None], tensors: list[torch.Tensor], model: Any, program: Any) -> Arguments:
    """Tensors as arguments: by name where the names are forward()'s own, and by position where they are labels."""
    parameters = parameter_names(model, program)
    known = [name for name in names if name in parameters]
    if known and len(known) < len(names):
        unknown = ", ".join(name or "one without a name" for name in names if name not in parameters)
        raise BadModelFile(f"The model has no input called {unknown}. It takes {', '.join(parameters)}.")
    by_name = dict(zip(known, tensors))
    if program:
        return program_arguments(program, [by_name[name] for name in parameters if name in by_name] or tensors)
    arguments = Arguments((), by_name) if known else Arguments(tuple(tensors), {})
    if isinstance(model, torch.jit.ScriptModule):
        declared = model.forward.schema.arguments[1:]
        if len(tensors) == 1 and not known and declared and str(declared[0].type) == "List[Tensor]":
            return Arguments((list(tensors[0]) if tensors[0].dim() == 4 else tensors,), {})  # a detector's images
        fits = sum(not argument.has_default_value() for argument in declared) <= len(tensors) <= len(declared)
    else:
        fits = accepts(model.forward, *arguments.positional, **arguments.keywords)
    if not fits:
        raise BadModelFile(
            f"The model takes {', '.join(parameters) or 'no input'}; {len(tensors)} tensor(s) were given."
        )
    return arguments


def parameter_names(model: Any, program: Any) -> list[str]:
    if program:
        return [name for name in program.graph_signature.user_inputs if isinstance(name, str)]
    if isinstance(model, torch.jit.ScriptModule):
        return [argument.name for argument in model.forward.schema.arguments[1:]]
    return list(inspect.signature(model.forward).parameters)


def accepts(_function: Any, *positional: Any, **keywords: Any) -> bool:
    try:
        inspect.signature(_function).bind(*positional, **keywords)
    except TypeError:
        return False
    return True


def _random(shape: list[int], dtype: str, low: float | None, high: float | None) -> torch.Tensor:
    kind = getattr(torch, dtype)
    if low is None or high is None:
        return torch.randn(shape, dtype=kind if kind.is_complex else None).to(kind)
    if kind.is_floating_point:
        return (low + (high - low) * torch.rand(shape)).to(kind)
    return torch.randint(int(low), int(high) + 1, shape).to(kind)


def _from_hook(sample: Any) -> Arguments:
    if isinstance(sample, torch.Tensor):
        sample = (sample,)
    if not isinstance(sample, (tuple, list, Mapping)) or not tensors_in(sample):
        raise BadModelFile(
            f"inputs() returned a {type(sample).__name__} with no tensor in it. "
            "Return a tuple of arguments or a dict of keyword arguments, such as (torch.randn(1, 8),)."
        )
    sample = map_tensors(lambda tensor: tensor.detach().clone(), sample)
    return Arguments((), sample) if isinstance(sample, dict) else Arguments(tuple(sample), {})
