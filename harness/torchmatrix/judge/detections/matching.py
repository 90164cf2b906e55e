"""Scores one image's detections against another list: eager torch's, or the labelled boxes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from torchmatrix.judge.detections.ordering import DetectionList, Outputs
from torchmatrix.judge.tolerance import Array, is_exact, widened

LEAST_OVERLAP = 0.5
CONFIDENT, ABOVE_THRESHOLD = 0.3, 0.1
ROW_WIDTH = 6  # two corners, a score and a class


@dataclass(frozen=True)
class Boxes:
    corners: Array
    scores: Array
    classes: Array | None

    def from_score(self, least: float) -> "Boxes":
        kept = self.scores >= least
        return Boxes(self.corners[kept], self.scores[kept], None if self.classes is None else self.classes[kept])


def least_confident(lists: Sequence[DetectionList]) -> float:
    """Nearer to the model's own threshold, a box comes and goes with any rounding."""
    return max([CONFIDENT, *(threshold + ABOVE_THRESHOLD for one in lists for threshold in one.thresholds)])


def are_rows_of_detections(arrays: Sequence[Array]) -> bool:
    """As end-to-end YOLO models return them, with the scores falling."""
    if any(is_exact(array) or array.ndim not in (2, 3) or array.shape[-1] != ROW_WIDTH for array in arrays):
        return False
    has_rows = any(array.shape[-2] > 1 for array in arrays)
    return has_rows and all(np.all(np.diff(array[..., 4]) <= 0) and np.all(array[..., 5] % 1 == 0) for array in arrays)


def boxes_in(outputs: Outputs, lists: Sequence[DetectionList]) -> list[Boxes]:
    """One list for each image. Without `lists`, the first output holds rows."""
    if not lists:
        rows = widened(next(iter(outputs.values())))
        return [Boxes(one[:, :4], one[:, 4], np.rint(one[:, 5])) for one in (rows if rows.ndim == 3 else [rows])]
    found = []
    for one in lists:
        members = [outputs[name] for name in one.members]
        count = min(map(len, members))
        corners = next(array for array in members if array.shape[1:] == (4,))
        classes = next((array[:count] for array in members if array.ndim == 1 and is_exact(array)), None)
        found.append(Boxes(widened(corners[:count]), widened(outputs[one.scores][:count]), classes))
    return found


def labelled_boxes(label: Sequence[Array]) -> Boxes:
    corners = widened(label[0]).reshape(-1, 4)
    return Boxes(corners, np.ones(len(corners)), label[1].ravel() if label[1:] else None)


def agreement(eager: Boxes, own: Boxes, least: float) -> float | None:
    """The share of the confident boxes on both sides that the other side has too. None if neither has any."""
    ours, theirs = eager.from_score(least), own.from_score(least)
    count = len(ours.scores) + len(theirs.scores)
    return (_matches(ours, own) + _matches(theirs, eager)) / count if count else None


def f1_score(truth: Boxes, found: Boxes, least: float) -> float:
    confident = found.from_score(least)
    count = len(truth.scores) + len(confident.scores)
    return 2 * _matches(truth, confident) / count if count else 1


def _matches(one: Boxes, other: Boxes) -> int:
    from scipy.optimize import linear_sum_assignment  # slow to import

    fits = _overlaps(one.corners, other.corners) >= LEAST_OVERLAP
    if one.classes is not None and other.classes is not None:
        fits &= one.classes[:, None] == other.classes[None]
    return int(fits[linear_sum_assignment(fits, maximize=True)].sum())


def _overlaps(one: Array, other: Array) -> Array:
    """Intersection over union. A box of no area overlaps its equal."""
    with np.errstate(invalid="ignore", divide="ignore"):
        sides = np.minimum(one[:, None, 2:], other[None, :, 2:]) - np.maximum(one[:, None, :2], other[None, :, :2])
        shared = sides.clip(0).prod(-1)
        areas = [(boxes[:, 2:] - boxes[:, :2]).clip(0).prod(-1) for boxes in (one, other)]
        union = areas[0][:, None] + areas[1][None] - shared
        are_equal = (np.abs(one[:, None] - other[None]) <= 1).all(-1)
        return np.asarray(np.where(union > 0, shared / union, are_equal))
