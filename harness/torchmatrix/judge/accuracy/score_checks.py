"""What a score on a data set shows: a drop, that there is none, or nothing."""

import math
from collections.abc import Iterator

import numpy as np

from torchmatrix.judge.accuracy.scoring import Scores
from torchmatrix.judge.accuracy.signal_checks import Allowed, Flaw
from torchmatrix.judge.paired_drop import Z_95, Drop
from torchmatrix.judge.wording import counted, metric_label, points, score_label

GROSS_DROP = 10  # points; samples that leave this much open have checked nothing


def flaws_of_score(scores: Scores, allowed: Allowed) -> Iterator[Flaw]:
    output, drop = next(iter(scores.metric.outputs), "output"), scores.drop
    if wrong := scores.wrong_layout:
        said = f"{wrong.output} has {wrong.detail}, on sample {scores.calls + 1} of the data set."
        yield Flaw(said, f"{wrong.kind} of {wrong.output}", wrong.output)
    elif scores.eager and not drop:
        yield Flaw(
            "metric() gives NaN or infinity for the artifact, where it does not for eager torch.", "score", output
        )
    elif drop and drop.low > allowed.drop:
        fall = f"a drop of {points(drop.observed)} ({_interval(drop)}), where {allowed.drop:g} is allowed"
        yield Flaw(f"{_scores(scores)}: {fall}.", "score", output)


def doubt_about_score(scores: Scores, allowed: Allowed) -> str | None:
    drop = scores.drop
    if not drop:
        return "No sample has a score, so nothing was compared. Give a data set on which the model finds something."
    if scores.metric.name == "custom" and drop.high < -allowed.drop:
        return (
            f"{_scores(scores)}: the artifact scores clearly higher. If lower is better, negate what metric() returns."
        )
    if drop.high > max(GROSS_DROP, allowed.drop):
        return (
            f"{_scores(scores)}. These are too few to rule out a drop of {GROSS_DROP} points ({_interval(drop)}). "
            "Give a larger data set."
        )
    return None if scores.metric.is_a_guess else doubt_about_model(scores, allowed)


def doubt_about_model(scores: Scores, allowed: Allowed) -> str | None:
    """Eager torch's own score must leave room to fall."""
    stuck, eager = scores.stuck_score, float(np.mean(scores.eager))
    if stuck is not None and eager - stuck <= allowed.drop / 100 + Z_95 * math.sqrt(
        stuck * (1 - stuck) / len(scores.own)
    ):
        return (
            f"{_scores(scores)}, and one constant answer would get {score_label(stuck)}, so the score proves nothing. "
            "Check the weights, the labels and the preprocessing."
        )
    if scores.metric.name == "detections" and eager * 100 < GROSS_DROP:
        return f"{_scores(scores)}, which is too low to show a drop. Check the labels and the preprocessing."
    return None


def remark_on_score(scores: Scores, allowed: Allowed) -> str:
    drop = scores.drop
    assert drop
    if drop.high <= allowed.drop:
        return f"{_scores(scores)}."
    doubt = f"These are too few to rule out a drop of more than {points(allowed.drop)} ({_interval(drop)})."
    return f"{_scores(scores)}. {doubt}"


def _scores(scores: Scores) -> str:
    own, eager = (score_label(float(np.mean(side))) for side in (scores.own, scores.eager))
    against = f", and {eager} in eager torch," if scores.metric.uses_labels else ""
    return f"{metric_label(scores.metric.name)} is {own}{against} on {counted(len(scores.own), 'sample')}"


def _interval(drop: Drop) -> str:
    return f"95% interval {drop.low:.1f} to {drop.high:.1f}"
