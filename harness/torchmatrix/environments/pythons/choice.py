"""Chooses Pythons, so that a change along a version axis is not also a change of Python."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from packaging.version import Version

Item = TypeVar("Item")


def share_pythons(
    items: Sequence[Item], pythons: Sequence[str], suits: Callable[[Sequence[Item], str], bool]
) -> dict[Item, str]:
    """Gives the longest runs of neighbours the first of `pythons` that suits the whole run.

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


@dataclass(eq=False)
class Span(Generic[Item]):
    """Neighbouring versions of one back end, which keep to one Python."""

    items: list[Item]
    torches: set[str]  # of the selected ones
    python: str


def gather_pythons(spans: Sequence[Span[Item]], can_move: Callable[[Sequence[Span[Item]], str], bool]) -> None:
    """Where one torch has several Pythons, moves all the spans on one of them to another, if all of them can go.

    Each Python needs a download of torch of its own, and shares no export with another.
    """
    for torch in sorted({torch for span in spans for torch in span.torches}):
        with_it = [span for span in spans if torch in span.torches]
        newest_first = sorted({span.python for span in with_it}, key=Version, reverse=True)
        # Down first: each span has the newest Python that suits it, so going up parts it from its older versions.
        down = list(itertools.combinations(newest_first, 2))
        for source, goal in [*down, *((older, newer) for newer, older in down)]:
            movers = [span for span in with_it if span.python == source]
            if movers and any(span.python == goal for span in with_it) and can_move(movers, goal):
                for span in movers:
                    span.python = goal
