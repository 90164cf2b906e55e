"""Finds where an answer flips along an ordered list. Pure: the caller runs what it asks for."""

import itertools
from collections.abc import Iterable, Iterator, Mapping

Answers = Mapping[int, bool | None]  # by position; None where a run could not tell


def boundary(answers: Answers) -> tuple[int, int] | None:
    """The first two positions that answer differently, with no answer between them."""
    told = sorted(position for position, answer in answers.items() if answer is not None)
    return next(((low, high) for low, high in itertools.pairwise(told) if answers[low] != answers[high]), None)


def next_probe(answers: Answers, scouts: Iterable[int]) -> int | None:
    """The position to try next, or None when there is nothing more to learn. `scouts` come until answers differ."""
    if not (ends := boundary(answers)):
        return next((position for position in scouts if position not in answers), None)
    # The middle of the longest gap, since releases that cannot tell come in runs.
    tried = sorted(position for position in answers if ends[0] <= position <= ends[1])
    low, high = max(itertools.pairwise(tried), key=lambda gap: gap[1] - gap[0])
    return (low + high) // 2 if high - low > 1 else None


def from_both_ends(count: int, answers: Answers) -> Iterator[int]:
    """Scouts for a bisection: each end, or the nearest to it that can tell."""

    def inwards(positions: range) -> Iterator[int]:
        return itertools.takewhile(lambda position: answers.get(position) is None, positions)

    for pair in itertools.zip_longest(inwards(range(count)), inwards(range(count - 1, -1, -1))):
        yield from (position for position in pair if position is not None)


def galloping(count: int) -> Iterator[int]:
    """Scouts for the flip nearest to position 0: 1, 2, 4 and so on."""
    return itertools.takewhile(lambda position: position < count, (2**power for power in itertools.count()))
