"""Back ends take and return flat lists of tensors; models use any nesting."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Mapping
from typing import Any, Callable, Iterator

import numpy as np
import torch

from .stages import BadModelFile


def map_tensors(function: Callable[[Any], Any], value: Any, kind: type = torch.Tensor) -> Any:
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, Mapping):
        return {key: map_tensors(function, item, kind) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        items = [map_tensors(function, item, kind) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value


def tensors_in(value: Any) -> list[torch.Tensor]:
    found: list[torch.Tensor] = []
    map_tensors(found.append, value)
    return found


def named_outputs(value: Any, name: str = "output") -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        yield name, value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from named_outputs(item, f"{name}[{key!r}]")
    elif isinstance(value, (list, tuple)):
        for index, item in enumerate(value):
            yield from named_outputs(item, f"{name}[{index}]")
    elif dataclasses.is_dataclass(value):
        yield from named_outputs({f.name: getattr(value, f.name) for f in dataclasses.fields(value)}, name)
    elif isinstance(value, (numbers.Number, np.ndarray)):
        yield name, torch.as_tensor(value)
    elif value is not None:
        raise BadModelFile(
            f"{name} is a {type(value).__name__}, which cannot be compared. "
            "Return tensors, alone or in tuples, lists and dicts."
        )


class FlatModel(torch.nn.Module):
    """The user's model behind a signature that every exporter accepts."""

    def __init__(self, model: torch.nn.Module, example: Any) -> None:
        super().__init__()
        self.model = model
        self._layout = map_tensors(lambda _: _Slot(), example)

    def named(self, *tensors: torch.Tensor) -> list[tuple[str, torch.Tensor]]:
        remaining = list(tensors)
        arguments = map_tensors(lambda _: remaining.pop(0), self._layout, _Slot)
        output = self.model(**arguments) if isinstance(arguments, dict) else self.model(*arguments)
        return list(named_outputs(output))

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple([tensor for _, tensor in self.named(*tensors)])  # dynamo needs a list


class _Slot:
    """Where a tensor goes among the arguments."""
