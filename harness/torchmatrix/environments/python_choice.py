"""Chooses Pythons, so that a change along a version axis is not also a change of Python."""

from collections.abc import Callable, Sequence
from typing import TypeVar

Item = TypeVar("Item")


def share_pythons(
    items: Sequence[Item], pythons: Sequence[str], suits: Callable[[Sequence[Item], str], bool]
) -> dict[Item, str]:
    """Give the longest runs of neighbours the first of `pythons` that suits the whole run.

    An item that no Python suits is left out, and does not separate its neighbours.
    """

    def best(run: Sequence[Item]) -> str | None:
        return next((python for python in pythons if suits(run, python)), None)

    if python := best(items):
        return dict.fromkeys(items, python)
    chosen: dict[Item, str] = {}
    run: list[Item] = []
    for item in items:
        if python := best([*run, item]):
            run.append(item)
        elif python := best([item]):
            run = [item]
        else:
            continue
        chosen |= dict.fromkeys(run, python)
    return chosen
