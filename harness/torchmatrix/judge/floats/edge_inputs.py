"""Compares a back end with eager torch on the inputs that we derived from the user's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from torchmatrix.judge.detections import DetectionList, Outputs
from torchmatrix.judge.evidence import EdgeCall, Evidence, OtherAnswers, named, others_by_output
from torchmatrix.judge.floats.mismatches import what_happened
from torchmatrix.judge.floats.values import Comparison, compare
from torchmatrix.judge.signatures import clean_message, headline
from torchmatrix.judge.ties import with_quantization_steps
from torchmatrix.judge.tolerance import Array, Tolerance, is_exact, mask_floor, without_masks

# Rounding errors grow at the edges, so only a difference near the ceiling counts, and eager's own must be far less.
STABLE = 0.05


@dataclass
class EdgeResults:
    compared: list[str] = field(default_factory=list)
    suspects: list[str] = field(default_factory=list)  # they differ, and it is not known yet whether eager is stable
    differences: dict[str, str] = field(default_factory=dict)


def check_edge_inputs(
    evidence: Evidence, usual: Mapping[str, Tolerance], lists: Sequence[DetectionList]
) -> EdgeResults:
    results = EdgeResults()
    for name, call in evidence.edge_calls.items():
        expected, others = named(call.eager, evidence.eager[0]), evidence.other_answers.get(name)
        if not expected or not _is_an_answer(expected, evidence.eager[0]):
            continue
        by_output = others_by_output(others or {}, expected)
        tolerances = {
            output: with_quantization_steps(_at_the_edge(usual[output], array), [(array, by_output[output])])
            for output, array in expected.items()
        }
        comparison = Comparison()
        if call.outputs is not None:
            comparison = compare(expected, call.outputs, tolerances, lists, None, by_output)
        if not call.error and not comparison.differences:
            results.compared.append(name)
        elif others is None:
            results.suspects.append(name)
        elif _is_stable(expected, others, tolerances, lists):
            results.compared.append(name)
            results.differences[name] = f"With {name}, {_difference(call, comparison, tolerances)}"
    return results


def _is_an_answer(outputs: Outputs, example: Outputs) -> bool:
    """Whether eager torch accepted the input. It refuses with NaN or infinity that the example did not have."""
    return all(
        np.count_nonzero(~np.isfinite(outputs[name])) <= np.count_nonzero(~np.isfinite(example[name]))
        for name in example
    )


def _at_the_edge(usual: Tolerance, expected: Array) -> Tolerance:
    """The ceiling at this input's scale, and no less than the usual tolerance."""
    if is_exact(expected):
        return usual
    (values,) = without_masks([expected], mask_floor([expected]))

    def grown(tolerance: Tolerance, own: Array) -> Tolerance:
        growth = float(np.abs(own).max(initial=0)) / tolerance.scale if tolerance.scale else 1
        return replace(tolerance, atol=max(tolerance.atol, growth * max(tolerance.atol, tolerance.ceiling)))

    parts = [replace(p, tolerance=grown(p.tolerance, p.of(values))) for p in usual.parts if usual.fits(values)]
    return replace(grown(usual, values), parts=tuple(parts))


def _is_stable(
    expected: Outputs, others: OtherAnswers, tolerances: Mapping[str, Tolerance], lists: Sequence[DetectionList]
) -> bool:
    """Whether eager torch keeps its answer in float64, and when the input moves by a rounding error."""
    by_output = others_by_output(others, expected)
    strict = {name: _shrunk(tolerance) for name, tolerance in tolerances.items()}
    # Detections are matched up in any order, so no single value of theirs can be forgiven as a tie.
    ways = others if lists else ("nudged", "float64")
    for answer in (answer for way in ways if way != "requantized" for answer in others.get(way, ())):
        other = named(answer, expected)
        if not other:
            return False
        alike = [array.astype(expected[name].dtype) for name, array in other.items()]
        if compare(expected, alike, strict, lists, None, by_output).differences:
            return False
    return not any(len(np.unique(expected[one.scores])) < len(expected[one.scores]) for one in lists)


def _shrunk(tolerance: Tolerance) -> Tolerance:
    parts = tuple(replace(part, tolerance=_shrunk(part.tolerance)) for part in tolerance.parts)
    return replace(tolerance, atol=STABLE * tolerance.atol, parts=parts)


def _difference(call: EdgeCall, comparison: Comparison, tolerances: Mapping[str, Tolerance]) -> str:
    if call.error:
        return f"the back end stops at “{headline(clean_message(call.error))}”, and eager torch does not."
    first = comparison.differences[0]
    return " ".join([f"{first.output} has {first.detail}.", *what_happened(first, tolerances.get(first.output))])
