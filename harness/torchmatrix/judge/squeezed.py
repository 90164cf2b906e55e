"""Lets a model that calls squeeze() be checked at a size of 1.

There eager torch loses an axis that the output has at other sizes. A trace loses it too, and a graph of fixed rank
keeps it. Both are right. An axis that the artifact alone loses is still wrong.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from torchmatrix.judge.evidence import Answer, Evidence

Shape = tuple[int, ...]
Reshapes = Mapping[int, tuple[Shape, Shape]]  # by an output's place: a shape, and the one that it is compared in


def with_squeezed_axes_aligned(evidence: Evidence) -> Evidence:
    """The evidence with both of those shapes as one, which has the example's rank where it can."""
    calls = [_reshapes(evidence, call) for call in range(len(evidence.eager))] if evidence.sizes else []
    if not any(calls):
        return evidence
    example = calls[0]
    edge_calls = {
        name: replace(edge, outputs=edge.outputs and _aligned(edge.outputs, example))
        for name, edge in evidence.edge_calls.items()
    }
    other_answers = {
        key: {way: [_aligned(one, calls[int(key)]) for one in answers] for way, answers in ways.items()}
        for key, ways in evidence.other_answers.items()
        if key.isdigit()
    }
    return replace(
        evidence,
        eager=[
            dict(zip(sample, _aligned(list(sample.values()), reshapes), strict=True))
            for sample, reshapes in zip(evidence.eager, calls, strict=True)
        ],
        eager_float64=list(map(_aligned, evidence.eager_float64, calls)),
        outputs=list(map(_aligned, evidence.outputs, [*calls, example])),
        edge_calls=edge_calls,
        other_answers={**evidence.other_answers, **other_answers},
    )


def _reshapes(evidence: Evidence, call: int) -> Reshapes:
    found = {}
    for place, (name, array) in enumerate(evidence.eager[call].items()):
        shapes = [sample[name].shape for sample in evidence.eager if name in sample]
        rank = max(map(len, shapes))
        if array.ndim < rank:
            whole = _unsqueezed(array.shape, [shape for shape in shapes if len(shape) == rank])
            found[place] = (array.shape, whole) if len(shapes[0]) == rank else (whole, array.shape)
    return found


def _unsqueezed(shape: Shape, others: Sequence[Shape]) -> Shape:
    """The shape with axes of 1 put back, wherever that makes it most like the others."""
    rank = len(others[0])
    candidates = [
        tuple(shape[kept.index(axis)] if axis in kept else 1 for axis in range(rank))
        for kept in itertools.combinations(range(rank), len(shape))
    ]
    return max(candidates, key=lambda one: sum(a == b for other in others for a, b in zip(one, other, strict=True)))


def _aligned(answer: Answer, reshapes: Reshapes) -> Answer:
    return [
        array.reshape(reshapes[place][1]) if place in reshapes and array.shape == reshapes[place][0] else array
        for place, array in enumerate(answer)
    ]
