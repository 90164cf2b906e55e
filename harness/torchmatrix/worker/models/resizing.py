"""Which axes of the inputs are dynamic, and a sample that is larger along them."""

from __future__ import annotations

import torch

from ..stages import Unavailable

_NAMED_AXES = {"batch": 0, "sequence": 1, "height": -2, "width": -1}


def dynamic_axes(example: list[torch.Tensor], dimensions: list[str]) -> list[dict[int, str]]:
    """A dimension varies in the first input that has it, and in those that are as long there."""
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
    """Other samples side by side, so that every value is one that the model is meant for."""

    def tiled(index: int, remaining: list[int], turn: int) -> torch.Tensor:
        if not remaining:
            return samples[turn % len(samples)][index]
        axis, *rest = remaining
        # Twice a size keeps what divides it. Exporters treat 1, and sometimes 2, as special.
        copies = 3 if samples[0][index].shape[axis] == 1 else 2
        return torch.cat([tiled(index, rest, turn + copy) for copy in range(copies)], axis)

    return [tiled(index, list(varying), 1).clone() for index, varying in enumerate(axes)]
