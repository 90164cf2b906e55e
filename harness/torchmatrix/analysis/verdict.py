"""Decides between pass, mismatch and unverified."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from torchmatrix.analysis.compare import Comparison, compare
from torchmatrix.analysis.detections import DetectionList, Outputs, find_detection_lists
from torchmatrix.analysis.doubts import blind_outputs, doubt_about
from torchmatrix.analysis.tolerance import Array, Tolerance, coarsest, derive, is_exact, mask_floor, rounded_up, widened

LOOSE = Tolerance(atol=0, rtol=1e-2)  # pairs detections across precisions, before the noise is known


@dataclass(frozen=True)
class Evidence:
    eager: Sequence[Outputs]  # the export example first
    eager_again: Sequence[Array]  # on the example
    eager_float64: Sequence[Sequence[Array]]  # empty if the model does not run in float64
    outputs: Sequence[Sequence[Array]]  # for each input, then for the example again after warm-up
    dtypes: Sequence[str] = ()  # of the model's inputs, weights and outputs
    precision: str = "float32"  # what the back end computes in
    inputs_vary: bool = True
    second_size: str | None = None  # set if the last input is of another size
    score_thresholds: Sequence[float] = ()
    detection_caps: Sequence[int] = ()


@dataclass(frozen=True)
class Verdict:
    status: Literal["pass", "mismatch", "unverified"]
    message: str | None = None
    fault: str = ""  # a mismatch without its figures, for the signature
    max_abs_error: float | None = None
    tolerances: Mapping[str, Tolerance] = dataclasses.field(default_factory=dict)
    wrong_outputs: Sequence[str] = ()


def judge(evidence: Evidence, override: Mapping[str, float]) -> Verdict:
    lists = find_detection_lists(evidence.eager, evidence.score_thresholds, evidence.detection_caps)
    if compare(evidence.eager[0], evidence.eager_again, _tolerances(evidence, {}), lists).differences:
        return Verdict(
            "unverified",
            "Eager torch answers differently when given the same input twice, so there is nothing to compare "
            "with. Take randomness and state out of forward().",
        )
    float64 = _named_float64(evidence)
    derived = _tolerances(evidence, _noise(evidence, float64, lists))
    tolerances = {name: dataclasses.replace(tolerance, **override) for name, tolerance in derived.items()}
    order = [*range(len(evidence.eager)), 0]
    comparisons = [
        compare(evidence.eager[sample], arrays, tolerances, lists, float64[sample])
        for sample, arrays in zip(order, evidence.outputs, strict=True)
    ]
    worst = max((error for c in comparisons for error in c.errors.values()), default=math.inf)
    inexact = {name for sample in evidence.eager for name, array in sample.items() if not is_exact(array)}
    verdict = Verdict(
        "pass",
        max_abs_error=worst if math.isfinite(worst) else None,
        tolerances={name: tolerance for name, tolerance in tolerances.items() if name in inexact},
    )
    if any(comparison.differences for comparison in comparisons):
        message, fault = _describe_mismatch(comparisons, tolerances, evidence.second_size)
        wrong = list(dict.fromkeys(found.output for c in comparisons for found in c.differences))
        return dataclasses.replace(verdict, status="mismatch", message=message, fault=fault, wrong_outputs=wrong)
    # Another shape would make any output seem to follow its input.
    alike = evidence.eager[:-1] if evidence.second_size else evidence.eager
    blind = blind_outputs(alike, derived, lists)
    forgiven = [comparison.forgiven for comparison in comparisons[:-1] if comparison.forgiven]
    if doubt := doubt_about(evidence.eager, evidence.inputs_vary, derived, blind):
        return dataclasses.replace(verdict, status="unverified", message=doubt)
    if len(forgiven) > 1:
        doubt = f"The detections differ at a cut-off on {len(forgiven)} inputs, which is too often to trust as ties."
        return dataclasses.replace(verdict, status="unverified", message=doubt)
    remarks = [f"Forgave {count} detection(s) tied at a cut-off." for count in forgiven]
    remarks += [f"{name} matches, but does not change with the input." for name in blind]
    return dataclasses.replace(verdict, message="\n".join(remarks) or None)


def _named_float64(evidence: Evidence) -> list[Outputs | None]:
    named: list[Outputs | None] = [None] * len(evidence.eager)
    for sample, arrays in enumerate(evidence.eager_float64):
        if len(arrays) == len(evidence.eager[sample]):
            named[sample] = dict(zip(evidence.eager[sample], arrays, strict=True))
    return named


def _tolerances(evidence: Evidence, noise: Mapping[str, Sequence[float]]) -> dict[str, Tolerance]:
    model, backend = coarsest(evidence.dtypes), coarsest([evidence.precision])
    return {name: derive(values, noise.get(name, ()), model, backend) for name, values in _by_output(evidence).items()}


def _by_output(evidence: Evidence) -> dict[str, list[Array]]:
    names = dict.fromkeys(name for sample in evidence.eager for name in sample)
    return {name: [sample[name] for sample in evidence.eager if name in sample] for name in names}


def _noise(
    evidence: Evidence, float64: Sequence[Outputs | None], lists: Sequence[DetectionList]
) -> dict[str, list[float]]:
    floors = {name: mask_floor(values) for name, values in _by_output(evidence).items()}

    def unmasked(name: str, array: Array) -> Array:
        """Rounding at a mask's size is no measure of the other values."""
        return array if is_exact(array) else np.where(np.abs(wide := widened(array)) > floors[name], 0, wide)

    noise: dict[str, list[float]] = {}
    for sample, precise in zip(evidence.eager, float64, strict=True):
        if precise is None:
            continue
        ours = {name: unmasked(name, array) for name, array in sample.items()}
        theirs = [unmasked(name, array) for name, array in precise.items()]
        comparison = compare(ours, theirs, dict.fromkeys(sample, LOOSE), lists)
        # A detection that only one precision finds is a step in the model, not rounding noise.
        steps = [d for d in lists if any(found.output in d.members for found in comparison.differences)]
        for name, error in comparison.errors.items():
            if math.isfinite(error) and not any(name in detections.members for detections in steps):
                noise.setdefault(name, []).append(error)
    return noise


def _describe_mismatch(
    comparisons: Sequence[Comparison], tolerances: Mapping[str, Tolerance], second_size: str | None
) -> tuple[str, str]:
    call = next(index for index, comparison in enumerate(comparisons) if comparison.differences)
    first = comparisons[call].differences[0]
    where = {0: "the export example", len(comparisons) - 1: "the export example, after warm-up"}
    if second_size:
        where[len(comparisons) - 2] = f"the second size, {second_size}"
    said = [f"{first.output} has {first.detail}, on {where.get(call, f'input {call + 1}')}."]
    needed = max(comparison.atol_needed for comparison in comparisons)
    if math.isfinite(needed):
        used = tolerances[first.output]
        said.append(
            f"The tolerance is atol {used.atol:.2g}, rtol {used.rtol:.2g}; atol {rounded_up(needed):g} would pass."
        )
    else:
        said.append("No tolerance would pass.")
    if call not in where:
        said.append("The export example matches, so export may have frozen a value or a branch.")
    return " ".join(said), f"{first.kind} of {first.output}"
