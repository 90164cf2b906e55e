"""Inputs with edge values, which are derived from the export example."""

from __future__ import annotations

import re
from typing import Any, Callable, Collection, List

import torch

from ..protocol.messages import Padding
from .inputs import laid_out_like

Sample = List[torch.Tensor]
PADDED_SHARE = 4  # a quarter of a mask
PADDING_BY_NAME = {"attention_mask": 0, "key_padding_mask": 1}  # as in transformers, and in torch's own layers
SMALLER = 10_000
LARGER, LARGER_IN_HALF_PRECISION = 1000, 100  # float16 ends at 65,504


def edge_inputs(samples: list[Sample], options: dict[str, Any], fixed: Collection[int] = ()) -> dict[str, Sample]:
    """Padded masks, zeros and extreme values, by name. The inputs at the places in `fixed` keep their values."""
    example = samples[0]
    free = [i for i, tensor in enumerate(example) if i not in fixed and tensor.layout == torch.strided]
    masks = [i for i in free if is_mask([sample[i] for sample in samples])]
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


def own_paddings(sample: Sample, names: list[str]) -> list[Padding]:
    """The padding in the inputs that are named as masks. Other zeros and ones may be token types."""
    masks = [(mask, name.lower()) for mask, name in zip(sample, names) if re.search("mask|pad", name.lower())]
    found = (_padded_in(mask, name) for mask, name in masks if mask.dim() in (1, 2) and is_mask([mask]))
    return [_padding(is_padded) for is_padded in found if is_padded.any()]


def _padded_in(mask: torch.Tensor, name: str) -> torch.Tensor:
    """Where a mask pads, if its name says what marks that, or else a row that is all of one value."""
    for ending, value in PADDING_BY_NAME.items():
        if name.endswith(ending):
            return mask == value
    rows = mask.reshape(-1, mask.shape[-1])
    changes = (rows[:, 1:] != rows[:, :-1]).sum(1)
    full = rows[changes == 0, 0].unique()
    return mask != full[0] if len(full) == 1 and changes.max() <= 1 else torch.zeros_like(mask, dtype=torch.bool)


def paddings_in(samples: list[Sample], edge: Sample, names: list[str]) -> list[Padding]:
    """The padding of an edge input, if that has padded a mask."""
    added = [
        _padding(changed != mask)
        for place, (mask, changed) in enumerate(zip(samples[0], edge))
        if mask.layout == torch.strided and is_mask([one[place] for one in samples]) and not torch.equal(mask, changed)
    ]
    return added and [*added, *own_paddings(samples[0], names)]


def _padding(is_padded: torch.Tensor) -> Padding:
    rows = is_padded.reshape(len(is_padded) if is_padded.dim() > 1 else 1, -1, is_padded.shape[-1]).any(1)
    return Padding(rows.shape[-1], [row.nonzero().flatten().tolist() for row in rows])


def is_mask(values: list[torch.Tensor]) -> bool:
    """Whether an input is booleans, or zeros and ones. All zeros are more often token types or an empty state."""
    first = values[0]
    if not first.dim() or first.shape[-1] < 2 or not first.numel() or first.is_complex():
        return False
    if first.dtype == torch.bool:
        return True
    return all(bool(((value == 0) | (value == 1)).all()) for value in values) and bool((first == 1).any())


def padding_value(mask: torch.Tensor) -> int:
    """torch's own layers mark padding with True, and most others with 0."""
    return int(mask.dtype == torch.bool and 2 * int(mask.sum()) < mask.numel())


def _padded(mask: torch.Tensor, at_start: bool) -> torch.Tensor:
    """A mask with its first row padded, unless nothing would be left of that row."""
    length = max(mask.shape[-1] // PADDED_SHARE, 1)
    padded = mask.clone()
    row = padded[0] if padded.dim() > 1 else padded
    row.narrow(-1, 0 if at_start else mask.shape[-1] - length, length).fill_(padding_value(mask))
    return mask if bool((row == padding_value(mask)).all()) else padded
