"""Inputs that are derived from the export example: edge values, and other sizes along dynamic axes."""

from __future__ import annotations

from typing import Any, Callable, Collection, List

import torch

from ..protocol.stages import Unavailable
from .inputs import laid_out_like

Sample = List[torch.Tensor]
PADDED_SHARE = 4  # a quarter of a mask
SMALLER = 10_000
LARGER, LARGER_IN_HALF_PRECISION = 1000, 100  # float16 ends at 65,504

_NAMED_AXES = {"batch": 0, "sequence": 1, "height": -2, "width": -1}
_STEPS = (1, 2, 4, 8, 16, 32, 64)  # from a known size, to the nearest one that the model takes


def edge_inputs(samples: list[Sample], options: dict[str, Any], fixed: Collection[int] = ()) -> dict[str, Sample]:
    """Padded masks, zeros and extreme values, by name. The inputs at the places in `fixed` keep their values."""
    example = samples[0]
    free = [i for i, tensor in enumerate(example) if i not in fixed and tensor.layout == torch.strided]
    masks = [i for i in free if _is_mask([sample[i] for sample in samples])]
    others = [i for i in free if i not in masks and example[i].dtype != torch.bool]
    floats = [i for i in others if example[i].is_floating_point() or example[i].is_complex()]
    pixels = [i for i in others if example[i].dtype == torch.uint8]
    half = "float16" in str(options.get("precision")) or any(example[i].dtype == torch.float16 for i in floats)
    larger = LARGER_IN_HALF_PRECISION if half else LARGER
    changes: dict[str, tuple[list[int], Callable[[torch.Tensor], torch.Tensor]]] = {
        "a mask padded at the start": (masks, lambda mask: _padded(mask, at_start=True)),
        "a mask padded at the end": (masks, lambda mask: _padded(mask, at_start=False)),
        # Beside floats, integers are mostly sizes and indexes, where zero has no meaning.
        "all zeros": (floats + pixels or others, torch.zeros_like),
        f"values {SMALLER:,} times smaller": (floats, lambda tensor: tensor / SMALLER),
        f"values {larger:,} times larger": (floats, lambda tensor: tensor * larger),
        "pixels that are all 255": (pixels, lambda tensor: torch.full_like(tensor, 255)),
    }
    found = {}
    for name, (places, change) in changes.items():
        sample = [change(tensor) if place in places else tensor for place, tensor in enumerate(example)]
        if any(not torch.equal(sample[place], example[place]) for place in places):
            found[name] = laid_out_like(sample, example)
    return found


def _is_mask(values: list[torch.Tensor]) -> bool:
    """Whether an input is booleans, or zeros and ones. All zeros are more often token types or an empty state."""
    first = values[0]
    if not first.dim() or first.shape[-1] < 2 or not first.numel() or first.is_complex():
        return False
    if first.dtype == torch.bool:
        return True
    return all(bool(((value == 0) | (value == 1)).all()) for value in values) and bool((first == 1).any())


def _padded(mask: torch.Tensor, at_start: bool) -> torch.Tensor:
    """A mask with its first row padded. torch's own layers mark padding with True, and most others with 0."""
    marks_padding = mask.dtype == torch.bool and 2 * int(mask.sum()) < mask.numel()
    length = max(mask.shape[-1] // PADDED_SHARE, 1)
    padded = mask.clone()
    row = padded[0] if padded.dim() > 1 else padded
    row.narrow(-1, 0 if at_start else mask.shape[-1] - length, length).fill_(int(marks_padding))
    return padded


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
