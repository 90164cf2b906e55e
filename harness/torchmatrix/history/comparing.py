"""Compares a run with its baseline, and its cells with their neighbours. It runs nothing."""

from collections.abc import Iterator

from torchmatrix.compare.baseline import Comparison
from torchmatrix.compare.changes import judged_neighbours
from torchmatrix.compare.slowdowns import Suspect, nominate
from torchmatrix.config.settings import Slowdowns
from torchmatrix.records.results import Results


def suspects_among_neighbours(results: Results, comparison: Comparison | None, limits: Slowdowns) -> Iterator[Suspect]:
    for before, after, axis in judged_neighbours(results.cells):
        if not after.context and not (comparison and comparison.settled(before, after)):
            yield from nominate(before, after, axis, limits)


def compare_with_baseline(results: Results, comparison: Comparison | None) -> None:
    if comparison:
        there = {(change.before, change.after) for change in results.changes if change.kind == "slower"}
        neighbours = (pair for pair in judged_neighbours(results.cells) if (pair[0].id, pair[1].id) not in there)
        results.changes += comparison.accepted_slowdowns(neighbours)
        comparison.apply(results)
