"""Which cells are next to each other on one version axis."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Protocol, TypeVar

from packaging.version import Version

# torchvision moves with torch, so the two are one axis.
_TORCH_AXIS = ("torch", "torchvision")
_version = cache(Version)


class Placed(Protocol):
    @property
    def line(self) -> tuple[str, ...]: ...

    @property
    def axes(self) -> dict[str, str]: ...


Item = TypeVar("Item", bound=Placed)


def neighbours(cells: Sequence[Item]) -> Iterator[tuple[Item, Item, str]]:
    """The older cell, the newer one, and the package on whose axis they lie."""
    lines: defaultdict[tuple[str, ...], list[Item]] = defaultdict(list)
    for cell in cells:
        lines[cell.line].append(cell)
    for line in lines.values():
        for newer in line:
            for axis in (_TORCH_AXIS, *((name,) for name in newer.axes if name not in _TORCH_AXIS)):
                place = _place(newer, axis)
                older = [cell for cell in line if _in_step(cell, newer, axis) and _place(cell, axis) < place]
                nearest = max((_place(cell, axis) for cell in older), default=None)
                for cell in older:
                    if _place(cell, axis) == nearest:
                        yield cell, newer, next(n for n in axis if cell.axes.get(n) != newer.axes.get(n))


def _place(cell: Placed, axis: tuple[str, ...]) -> list[Version]:
    return [_version(cell.axes[name]) for name in axis if name in cell.axes]


def _in_step(one: Placed, other: Placed, axis: tuple[str, ...]) -> bool:
    """Level on every other axis that both have."""
    shared = one.axes.keys() & other.axes.keys()
    return axis[0] in shared and all(one.axes[name] == other.axes[name] for name in shared - set(axis))
