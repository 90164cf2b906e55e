"""A label as arrays, for the host's metrics."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..backends.interface import Arrays


def as_array(label: Any) -> Any:
    """A label as an array if it is numbers of one shape, and otherwise unchanged."""
    if hasattr(label, "detach"):
        label = label.detach().cpu()
        return (label.float() if "bfloat16" in str(label.dtype) else label).numpy()
    is_list = isinstance(label, (list, tuple)) and all(isinstance(item, numbers.Number) for item in label)
    return np.asarray(label) if is_list or isinstance(label, (numbers.Number, np.generic)) else label


def label_record(label: Any) -> tuple[str, Arrays]:
    """A label's kind, as DataFacts names them, and its arrays."""
    if label is None:
        return "none", []
    if isinstance(label, np.ndarray) and label.dtype.kind in "biuf":
        return "numbers", [label]
    target = label[0] if isinstance(label, (list, tuple)) and len(label) == 1 else label
    if isinstance(target, Mapping) and "boxes" in target:  # as torchvision's detectors are trained
        return "boxes", [np.asarray(as_array(target[key])) for key in ("boxes", "labels") if key in target]
    return "other", []
