"""Finds references that a broken back end could agree with."""

from collections.abc import Mapping, Sequence

import numpy as np

from torchmatrix.analysis.compare import compare
from torchmatrix.analysis.detections import DetectionList, Outputs
from torchmatrix.analysis.tolerance import Tolerance, is_exact

# The reference must move by this many tolerances between inputs, or agreeing with it says little.
SENSITIVITY = 4


def blind_outputs(
    eager: Sequence[Outputs], tolerances: Mapping[str, Tolerance], lists: Sequence[DetectionList]
) -> list[str]:
    """Those for which the answer to the export example would do for every input."""
    example, *others = eager
    strict = {name: Tolerance(SENSITIVITY * t.atol, SENSITIVITY * t.rtol) for name, t in tolerances.items()}
    listed = {name for detections in lists for name in detections.members}
    groups = [(d.members, [d]) for d in lists] + [((name,), []) for name in example if name not in listed]
    blind: list[str] = []
    for names, within in groups:
        ours = {name: example[name] for name in names}
        answers = ([other[name] for name in names if name in other] for other in others)
        if not any(compare(ours, answer, strict, within).differences for answer in answers):
            blind += names
    return blind


def doubt_about(
    eager: Sequence[Outputs], inputs_vary: bool, tolerances: Mapping[str, Tolerance], blind: Sequence[str]
) -> str | None:
    example, *others = eager
    if not example:
        return "The model returns no tensor, so there is nothing to compare."
    for sample in eager:
        for name, array in sample.items():
            if not np.isfinite(array).all():
                return f"Eager torch gives NaN or infinity in {name}. Use inputs that the model is meant for."
    for name in example:
        if not any(sample[name].size for sample in others or eager if name in sample):
            return f"{name} is empty in eager torch, so agreeing proves nothing. Give real inputs with --samples."
    if not inputs_vary:
        return (
            "The inputs have the same values every time, so only the export example was checked. "
            "Draw them at random in inputs(), or give several samples."
        )
    if len(blind) == len(example):
        return "The output barely changes with the input, so agreeing proves nothing. Use trained weights."
    for name in blind:
        if not is_exact(example[name]) and np.all(np.abs(example[name]) <= SENSITIVITY * tolerances[name].atol):
            return f"{name} is zero or lost in rounding noise, so agreeing proves nothing about it."
    return None
