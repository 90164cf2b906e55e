"""Which places of an output belong to the padding of a mask. Callers drop those, so they may hold anything."""

from collections.abc import Sequence

import numpy as np

from torchmatrix.judge.tolerance import Array
from torchmatrix.worker.protocol.messages import Padding


def padded_places(shape: tuple[int, ...], paddings: Sequence[Padding]) -> Array:
    """An output has such places only along an axis as long as the mask's, or as its rows laid end to end."""
    places = np.indices(shape, sparse=True)
    found = np.zeros(shape, bool)
    for padding in paddings:
        for axis, place in enumerate(places):
            is_padded = np.isin(place, padding.positions)
            if shape[axis] == padding.rows * padding.length:
                found |= is_padded
            elif shape[axis] == padding.length:
                for other, row in enumerate(places):
                    found |= is_padded & (row == 0) & (other != axis and shape[other] == padding.rows)
    return found
