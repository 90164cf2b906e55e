"""Gives each output its tolerance, from how far eager torch is from its float64 self."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from torchmatrix.judge.detections.ordering import DetectionList, Outputs
from torchmatrix.judge.floats.output_parts import find_parts
from torchmatrix.judge.floats.values import compare
from torchmatrix.judge.tolerance import (
    Array,
    Precision,
    Tolerance,
    derive,
    is_exact,
    mask_floor,
    widened,
    without_masks,
)

LOOSE = Tolerance(atol=0, rtol=1e-2)  # pairs detections across precisions, before the noise is known
STEP_EPSILONS = 8192  # an error beyond this many, at the output's scale, is no rounding error


def derive_tolerances(
    eager: Sequence[Outputs],
    float64: Sequence[Outputs | None],
    lists: Sequence[DetectionList],
    model: Precision,
    backend: Precision,
) -> dict[str, Tolerance]:
    pairs = [(sample, precise) for sample, precise in zip(eager, float64, strict=True) if precise]
    listed = _noise_of_detections(pairs, lists)
    tolerances = {}
    for name in dict.fromkeys(name for sample in eager for name in sample):
        arrays = [sample[name] for sample in eager if name in sample]
        if is_exact(arrays[0]):
            tolerances[name] = Tolerance(0, 0)
            continue
        floor = mask_floor(arrays)
        values = without_masks(arrays, floor)
        if name in listed:
            tolerances[name] = derive(values, listed[name], model, backend)
            continue
        step = STEP_EPSILONS * model.epsilon * max(float(np.abs(array).max(initial=0)) for array in values)
        errors = [
            _rounding_errors(sample[name], precise[name], floor, step)
            for sample, precise in pairs
            if name in sample and sample[name].shape == precise[name].shape
        ]
        whole = derive(values, [float(error.max(initial=0)) for error in errors], model, backend)
        tolerances[name] = replace(whole, parts=find_parts(values, errors, model, backend))
    return tolerances


def _rounding_errors(ours: Array, precise: Array, mask_floor: float, step: float) -> Array:
    """Without those at a mask's size, and without the few values that have landed across a step in the model."""
    with np.errstate(invalid="ignore", over="ignore"):
        errors = np.abs(widened(ours) - widened(precise))
        errors = np.where(np.isfinite(errors) & (np.abs(widened(ours)) < mask_floor), errors, 0)
    jumps = errors > step
    is_smooth_elsewhere = jumps.any() and np.median(errors) <= step / 100
    return np.where(jumps, 0, errors) if is_smooth_elsewhere else errors


def _noise_of_detections(
    pairs: Sequence[tuple[Outputs, Outputs]], lists: Sequence[DetectionList]
) -> dict[str, list[float]]:
    noise: dict[str, list[float]] = {name: [] for detections in lists for name in detections.members}
    for detections in lists:
        for sample, precise in pairs:
            ours = {name: array if is_exact(array) else widened(array) for name, array in sample.items()}
            ours = {name: ours[name] for name in detections.members}
            theirs = [precise[name] if is_exact(precise[name]) else widened(precise[name]) for name in ours]
            comparison = compare(ours, theirs, dict.fromkeys(ours, LOOSE), [detections])
            # A detection that only one precision finds is a step in the model, not rounding noise.
            for name, error in () if comparison.differences else comparison.errors.items():
                if math.isfinite(error):
                    noise[name].append(error)
    return noise
