"""The built-in metrics. Each scores every row of one call from 0 to 1, for eager torch and for the artifact."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from torchmatrix.analysis import matched_detections as matching
from torchmatrix.analysis.detections import DetectionList, Outputs
from torchmatrix.analysis.tolerance import Array, is_exact, widened
from torchmatrix.core.records import MetricName

Name = Literal[MetricName, "custom"]


class UnfitData(Exception):
    """The metric cannot be taken of these outputs and labels. That is the user's mistake."""


@dataclass(frozen=True)
class Metric:
    name: Name
    outputs: tuple[str, ...]  # those that it reads
    lists: tuple[DetectionList, ...] = ()
    uses_labels: bool = False

    def score(self, eager: Outputs, own: Outputs, label: Sequence[Array]) -> tuple[Array, Array]:
        if self.name == "detections":
            return self._of_detections(eager, own, label)
        ours, theirs = eager[self.outputs[0]], own[self.outputs[0]]
        if self.name == "cosine":
            return _cosines(ours, ours), _cosines(ours, theirs)
        truth, best = self.truth(eager, label), 5 if self.name == "top5" else 1
        assert truth is not None
        return _hits(ours, truth, best), _hits(theirs, truth, best)

    def truth(self, eager: Outputs, label: Sequence[Array]) -> Array | None:
        """The right classes, for the metrics that have such."""
        if self.name == "agreement":
            ours = eager[self.outputs[0]]
            return ours if is_exact(ours) else np.asarray(ours.argmax(1 if ours.ndim > 3 else -1))
        return label[0] if self.name in ("top1", "top5") else None

    def _of_detections(self, eager: Outputs, own: Outputs, label: Sequence[Array]) -> tuple[Array, Array]:
        least = matching.least_confident(self.lists)
        ours, theirs = (matching.boxes_in(outputs, self.lists) for outputs in (eager, own))
        if not self.uses_labels:
            shares = [matching.agreement(one, other, least) for one, other in zip(ours, theirs, strict=True)]
            scored = np.array([share for share in shares if share is not None])
            return np.ones(len(scored)), scored
        if len(ours) > 1:
            raise UnfitData("Labelled boxes are for one image, and the model takes several. Give it a batch of one.")
        truth = matching.labelled_boxes(label)
        return np.array([matching.f1_score(truth, ours[0], least)]), np.array(
            [matching.f1_score(truth, theirs[0], least)]
        )


def choose_metric(
    named: Name | None, eager: Sequence[Outputs], lists: Sequence[DetectionList], labels: str, label: Sequence[Array]
) -> Metric:
    """`labels` is their kind, and `label` is the first."""
    first = next(iter(eager[0]))
    arrays = [sample[first] for sample in eager]
    detects = bool(lists) or matching.are_rows_of_detections(arrays)
    has_classes = labels == "numbers" and _are_classes(label[0], arrays[0])
    name = named or ("detections" if detects else "top1" if has_classes else _without_labels(arrays))
    if name == "detections" and not lists and arrays[0].shape[1:][-1:] != (matching.ROW_WIDTH,):
        raise UnfitData(
            "`metric: detections` needs boxes and scores as outputs, or rows of x1, y1, x2, y2, score and class. "
            "For another layout, add metric(outputs, labels) to the model file."
        )
    if name in ("top1", "top5") and not has_classes:
        given = f"labels of the shape {label[0].shape}" if labels == "numbers" else "no class numbers as labels"
        raise UnfitData(
            f"`metric: {name}` needs a class number for each row of scores. {first} has the shape {arrays[0].shape}, "
            f"and the data set has {given}."
        )
    if name == "detections":
        members = tuple(member for one in lists for member in one.members) or (first,)
        return Metric(name, members, tuple(lists), uses_labels=labels == "boxes")
    read = {"snr": (), "custom": tuple(eager[0])}.get(name, (first,))
    return Metric(name, read, uses_labels=name in ("top1", "top5", "custom"))


def _without_labels(arrays: Sequence[Array]) -> Name:
    if is_exact(arrays[0]):
        return "agreement"
    if arrays[0].ndim not in (1, 2) or arrays[0].shape[-1] < 2:
        return "snr"
    if all(np.allclose(np.linalg.norm(widened(array), axis=-1), 1, atol=1e-2) and array.min() < 0 for array in arrays):
        return "cosine"
    return "agreement"


def _are_classes(label: Array, output: Array) -> bool:
    if label.dtype.kind not in "biu":
        return False
    return label.size == output.size if is_exact(output) else _class_axis(output, label) is not None


def _class_axis(scores: Array, label: Array) -> int | None:
    """The last, or the second as in segmentation."""
    for axis in (1, scores.ndim - 1) if scores.ndim > 3 else (scores.ndim - 1, 1):
        if 0 <= axis < scores.ndim and scores.shape[axis] > 1:
            rest = [size for other, size in enumerate(scores.shape) if other != axis and size != 1]
            if rest == [size for size in label.shape if size != 1]:
                return axis
    return None


def _hits(output: Array, truth: Array, best: int) -> Array:
    """For each row, the share of its labels that are among the best scores. The first of equal scores wins."""
    axis = None if is_exact(output) else _class_axis(output, truth)
    if axis is None and (not is_exact(output) or output.size != truth.size):
        raise UnfitData(f"A label of the shape {truth.shape} does not fit an output of the shape {output.shape}.")
    rows = len(output) if output.ndim > (axis is not None) else 1
    labels = truth.reshape(rows, -1)
    if axis is None:
        return np.asarray((output.reshape(rows, -1) == labels).mean(1))
    scores = np.moveaxis(np.nan_to_num(widened(output), nan=-np.inf), axis, -1).reshape(*labels.shape, -1)
    # Where a row has many labels, those outside the classes mark padding, as -100 and 255 do.
    known = (labels >= 0) & (labels < scores.shape[-1])
    if labels.shape[1] == 1 and not known.all():
        raise UnfitData(f"A label is {labels[~known][0]}, and the model has the classes 0 to {scores.shape[-1] - 1}.")
    top = scores.argmax(-1)[..., None] if best == 1 else np.argsort(-scores, -1, kind="stable")[..., :best]
    hits, counts = (top == labels[..., None]).any(-1).sum(1), known.sum(1)
    return np.asarray(hits[counts > 0] / counts[counts > 0])


def _cosines(eager: Array, own: Array) -> Array:
    rows = len(eager) if eager.ndim > 1 else 1
    ours, theirs = (np.nan_to_num(widened(array), posinf=0, neginf=0).reshape(rows, -1) for array in (eager, own))
    lengths = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
    cosines = (ours * theirs).sum(1) / np.where(lengths > 0, lengths, 1)
    return np.asarray(np.where(lengths > 0, cosines, (ours == theirs).all(1)))
