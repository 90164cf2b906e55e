"""Which axes of the inputs are dynamic, and samples of other sizes along them."""

from __future__ import annotations

from typing import Callable

import torch

from ..protocol.stages import Unavailable

_NAMED_AXES = {"batch": 0, "sequence": 1, "height": -2, "width": -1}
_STEPS = (1, 2, 4, 8, 16, 32, 64)  # from a known size, to the nearest one that the model takes


def dynamic_axes(example: list[torch.Tensor], dimensions: list[str]) -> list[dict[int, str]]:
    """Each input's dynamic axes. A dimension varies in the first input that has it, and in those as long there."""
    axes: list[dict[int, str]] = [{} for _ in example]
    for dimension in dimensions:
        axis = _NAMED_AXES[dimension] if dimension in _NAMED_AXES else int(dimension)
        fewest = 3 if axis < 0 else axis + 1
        sizes = {index: tensor.shape[axis] for index, tensor in enumerate(example) if tensor.dim() >= fewest}
        if not sizes:
            raise Unavailable(f"No input of this model has the dynamic dimension `{dimension}`.")
        for index, size in sizes.items():
            if size == sizes[min(sizes)]:
                name = dimension if dimension in _NAMED_AXES else f"axis_{dimension}"
                axes[index][axis % example[index].dim()] = name
    return axes


def resized(samples: list[list[torch.Tensor]], axes: list[dict[int, str]]) -> list[torch.Tensor]:
    """A larger sample, made of other samples side by side so that every value is one that the model is meant for."""

    def tiled(index: int, remaining: list[int], turn: int) -> torch.Tensor:
        if not remaining:
            return samples[turn % len(samples)][index]
        axis, *rest = remaining
        # Twice a size keeps what divides it. Exporters treat 1, and sometimes 2, as special.
        copies = 3 if samples[0][index].shape[axis] == 1 else 2
        return torch.cat([tiled(index, rest, turn + copy) for copy in range(copies)], axis)

    return [tiled(index, list(varying), 1).clone() for index, varying in enumerate(axes)]


def odd_samples(
    example: list[torch.Tensor],
    largest: list[torch.Tensor],
    axes: list[dict[int, str]],
    smaller_too: bool,
    takes: Callable[[list[torch.Tensor]], bool],
) -> list[list[torch.Tensor]]:
    """Samples for each dimension: just above the example's size, just below the largest, and below the example's."""
    low = {name: tensor.shape[axis] for tensor, named in zip(example, axes) for axis, name in named.items()}
    high = {name: tensor.shape[axis] for tensor, named in zip(largest, axes) for axis, name in named.items()}
    tried: set[str] = set()

    def first_taken(
        names: list[str], start: dict[str, int], direction: int, least: dict[str, int]
    ) -> list[torch.Tensor] | None:
        for step in _STEPS:
            sizes = {name: start[name] + direction * step for name in names}
            if str(sizes) in tried or not all(least[name] < size < high[name] for name, size in sizes.items()):
                break
            tried.add(str(sizes))
            sample = [_cut(tensor, named, {**low, **sizes}) for tensor, named in zip(largest, axes)]
            if takes(sample):
                return sample
        return None

    def around(names: list[str]) -> list[list[torch.Tensor]]:
        found = [first_taken(names, low, 1, low), first_taken(names, high, -1, low)]
        if smaller_too:
            found.append(first_taken(names, low, -1, dict.fromkeys(names, 0)))
        return [sample for sample in found if sample]

    alone = {name: around([name]) for name in low}
    stuck = [name for name, samples in alone.items() if not samples]
    # Some move only together, as where an image must be square.
    return [sample for samples in alone.values() for sample in samples] + (around(stuck) if stuck[1:] else [])


def _cut(tensor: torch.Tensor, axes: dict[int, str], sizes: dict[str, int]) -> torch.Tensor:
    for axis, name in axes.items():
        tensor = tensor.narrow(axis, 0, sizes[name])
    return tensor
