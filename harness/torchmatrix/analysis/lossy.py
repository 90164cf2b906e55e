"""The verdict on a quantized artifact: by its score on a data set, or else by its signal-to-noise ratios."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from torchmatrix.analysis.compare import layout_differences
from torchmatrix.analysis.detections import DetectionList, Outputs
from torchmatrix.analysis.evidence import DataCall, DataSet, Evidence, named
from torchmatrix.analysis.matched_detections import are_rows_of_detections
from torchmatrix.analysis.metrics import Name
from torchmatrix.analysis.paired_drop import Z_95, Drop
from torchmatrix.analysis.scoring import Scores, score_data
from torchmatrix.analysis.signal_to_noise import Signal, signals_for
from torchmatrix.analysis.verdict import Reference, Verdict
from torchmatrix.analysis.wording import counted, metric_label, points, score_label
from torchmatrix.core.records import Accuracy

GROSS_DROP = 10  # points; samples that leave this much open have checked nothing
CLEAR_CHANGE_DB = 30  # where a constant would score less, the output moves by several steps of int8
UNQUANTIZED_DB = 90
LEAST_EQUAL, MOSTLY_EQUAL = 0.5, 0.9  # the share of an integer output's values


@dataclass(frozen=True)
class Allowed:
    drop: float = 1  # in points
    snr_db: float = 10


@dataclass(frozen=True)
class _Fault:
    message: str
    kind: str  # without figures, for the signature
    output: str


def judge_lossy(evidence: Evidence, reference: Reference, allowed: Allowed, metric: Name | None) -> Verdict:
    eager, lists = reference.eager, reference.lists
    for number, (sample, answer) in enumerate(zip(eager, evidence.outputs, strict=False)):
        if wrong := layout_differences(sample, answer, lists):
            said = f"{wrong[0].output} has {wrong[0].detail}, on input {number + 1}."
            return _mismatch([_Fault(said, f"{wrong[0].kind} of {wrong[0].output}", wrong[0].output)])
    if evidence.is_only_timed:
        return Verdict("pass")
    signals, data = signals_for(eager, reference.tolerances, _unordered(eager, lists)), evidence.data
    scores = score_data(data, metric, eager, lists, signals) if data else None
    checked = [(eager[n], evidence.outputs[n]) for n in range(len(eager)) if n not in evidence.calibrated_on]
    if not data or not data.has_eager:
        _feed(signals, checked)
    judged = scores if data and data.has_eager else None
    if not judged and _unordered(eager, lists):
        judged = score_data(
            DataSet([DataCall(list(one.values()), own) for one, own in checked]), None, eager, lists, []
        )
    accuracy = accuracy_of(scores or judged, signals, len(checked))
    verdict = _weigh(judged, signals, allowed)
    if verdict.status != "mismatch" and data and data.has_eager:
        verdict = _at_other_sizes(evidence, reference, allowed) or verdict
    if verdict.status == "pass" and not evidence.inputs_vary and not data:
        verdict = Verdict("unverified", "The inputs have the same values every time. Draw them at random in inputs().")
    return replace(verdict, accuracy=accuracy)


def judge_score(evidence: Evidence, reference: Reference, allowed: Allowed, metric: Name | None) -> Verdict:
    """For an artifact that is judged value by value. Only labels can show that it is wrong on the data set too."""
    assert evidence.data
    eager, lists = reference.eager, reference.lists
    signals = signals_for(eager, reference.tolerances, _unordered(eager, lists))
    scores = score_data(evidence.data, metric, eager, lists, signals)
    faults = list(_faults_of_score(scores, allowed))
    counts = scores.metric.uses_labels or scores.wrong_layout
    verdict = _mismatch(faults) if faults and counts else Verdict("pass", faults[0].message if faults else None)
    return replace(verdict, accuracy=accuracy_of(scores, signals, 0))


def accuracy_of(scores: Scores | None, signals: Sequence[Signal], checked: int) -> Accuracy:
    ratios = [signal.snr_db for signal in signals if signal.power and not signal.exact]
    accuracy = Accuracy(metric="snr", samples=scores.calls if scores else checked)
    accuracy.snr_db = round(min(ratios), 1) if ratios else None
    if scores and scores.own and np.isfinite(scores.own).all():
        accuracy.metric, accuracy.samples = scores.metric.name, len(scores.own)
        accuracy.value = float(np.mean(scores.own))
        if drop := scores.drop:
            accuracy.eager, accuracy.drop = float(np.mean(scores.eager)), (round(drop.low, 2), round(drop.high, 2))
    return accuracy


def _unordered(eager: Sequence[Outputs], lists: Sequence[DetectionList]) -> set[str]:
    """Quantization reorders detections, so they cannot be compared place by place."""
    first = next(iter(eager[0]))
    has_rows = not lists and are_rows_of_detections([sample[first] for sample in eager])
    return {first} if has_rows else {name for one in lists for name in one.members}


def _feed(signals: Sequence[Signal], calls: Sequence[tuple[Outputs, Sequence[np.ndarray]]]) -> None:
    for sample, answer in calls:
        own = named(answer, sample) or {}
        for signal in (signal for signal in signals if signal.output in own):
            signal.add(sample[signal.output], own[signal.output])


def _at_other_sizes(evidence: Evidence, reference: Reference, allowed: Allowed) -> Verdict | None:
    """A data set seldom has them. These inputs may be unlike the data, so the example's size is the yardstick."""
    eager, usual = reference.eager, evidence.usual_inputs
    calls = list(zip(eager, evidence.outputs, strict=False))
    at_usual = signals_for(eager, reference.tolerances, _unordered(eager, reference.lists))
    at_others = [replace(signal) for signal in at_usual]
    _feed(at_usual, calls[:usual])
    _feed(at_others, calls[usual:])
    faults = [
        _Fault(
            f"At the other sizes, {other.name} has a signal-to-noise ratio of {other.snr_db:.1f} dB.",
            f"size of {other.output}",
            other.output,
        )
        for one, other in zip(at_usual, at_others, strict=True)
        if other.power and not other.exact and other.snr_db < allowed.snr_db <= one.snr_db - 6
    ]
    return _mismatch(faults) if faults else None


def _weigh(scores: Scores | None, signals: Sequence[Signal], allowed: Allowed) -> Verdict:
    is_scored = bool(scores and scores.metric.name != "snr")
    doubt = _doubt_about_score(scores, allowed) if scores and is_scored else None
    # A metric speaks for the outputs that it reads, unless it could not have shown a fault.
    covered = set(scores.metric.outputs) if scores and not doubt else set()
    faults = [fault for signal in signals if (fault := _collapse(signal, allowed, signal.output in covered, scores))]
    faults += _faults_of_score(scores, allowed) if scores else ()
    faults += [fault for one in signals if one.output not in covered and (fault := _too_noisy(one, allowed))]
    if faults:
        return _mismatch(faults)
    if doubt := doubt or _doubt_about_signals(signals, covered, is_scored):
        return Verdict("unverified", doubt)
    remarks = [_remark_on_score(scores, allowed)] if scores and is_scored else []
    if others := [one for one in signals if one.output not in covered and one.power and not one.exact]:
        worst = min(others, key=lambda one: one.snr_db)
        remarks.append(f"The lowest signal-to-noise ratio is {worst.snr_db:.1f} dB, in {worst.name}.")
    floats = [one for one in signals if one.power and not one.exact]
    if floats and min(one.snr_db for one in floats) > UNQUANTIZED_DB:
        remarks.append("Its outputs are as exact as float32's, so little or nothing seems to be quantized.")
    remarks += [
        f"{one.equal_values} of {one.values} values of {one.name} equal eager torch's."
        for one in signals
        if one.exact and one.output not in covered and one.equal_values < one.values
    ]
    return Verdict("pass", " ".join(remarks) or None)


def _mismatch(faults: Sequence[_Fault]) -> Verdict:
    first = faults[0]
    others = dict.fromkeys(fault.message for fault in faults if fault.kind == "score" and fault is not first)
    outputs = list(dict.fromkeys(fault.output for fault in faults))
    return Verdict("mismatch", " ".join([first.message, *others]), first.kind, wrong_outputs=outputs)


def _collapse(signal: Signal, allowed: Allowed, is_covered: bool, scores: Scores | None) -> _Fault | None:
    name, kind = signal.name, f"collapse of {signal.output}"
    if signal.not_finite:
        return _Fault(
            f"{name} has become NaN or infinite in {counted(signal.not_finite, 'value')}.", kind, signal.output
        )
    if signal.exact or (is_covered and signal.part and scores and scores.metric.name != "custom"):
        return None
    is_flat = signal.values > 1 and signal.lowest == signal.highest and signal.snr_db < allowed.snr_db
    if not is_flat and not (signal.is_stuck and signal.stuck_snr_db < CLEAR_CHANGE_DB):
        return None
    what = (
        f"every value has become {signal.lowest + 0:g}" if signal.lowest == signal.highest else "it ignores the input"
    )
    hint = " It shares one quantization scale with much larger values. Return it as an output of its own."
    return _Fault(f"{name} has collapsed: {what}.{hint if signal.part else ''}", kind, signal.output)


def _too_noisy(signal: Signal, allowed: Allowed) -> _Fault | None:
    if signal.exact:
        share = signal.equal_values / max(signal.values, 1)
        if not signal.values or share + Z_95 * 0.5 / math.sqrt(signal.values) >= LEAST_EQUAL:
            return None
        said = f"Only {signal.equal_values} of {signal.values} values of {signal.name} equal eager torch's."
    elif signal.lost_masks:
        said = f"{signal.name} has lost its mask in {counted(signal.lost_masks, 'value')}."
    elif signal.power and signal.snr_db < allowed.snr_db:
        said = (
            f"{signal.name} has a signal-to-noise ratio of {signal.snr_db:.1f} dB, "
            f"and at least {allowed.snr_db:g} dB is needed."
        )
    else:
        return None
    return _Fault(said, f"noise in {signal.output}", signal.output)


def _faults_of_score(scores: Scores, allowed: Allowed) -> Iterator[_Fault]:
    output, drop = next(iter(scores.metric.outputs), "output"), scores.drop
    if wrong := scores.wrong_layout:
        said = f"{wrong.output} has {wrong.detail}, on sample {scores.calls + 1} of the data set."
        yield _Fault(said, f"{wrong.kind} of {wrong.output}", wrong.output)
    elif scores.eager and not drop:
        yield _Fault(
            "metric() gives NaN or infinity for the artifact, where it does not for eager torch.", "score", output
        )
    elif drop and drop.low > allowed.drop:
        fall = f"a drop of {points(drop.observed)} ({_interval(drop)}), where {allowed.drop:g} is allowed"
        yield _Fault(f"{_scores(scores)}: {fall}.", "score", output)


def _doubt_about_score(scores: Scores, allowed: Allowed) -> str | None:
    drop, stuck, count = scores.drop, scores.stuck_score, len(scores.own)
    if not drop:
        return "No sample has a score, so nothing was compared. Give a data set on which the model finds something."
    if drop.high > max(GROSS_DROP, allowed.drop):
        return (
            f"{_scores(scores)}. These are too few to rule out a drop of {GROSS_DROP} points ({_interval(drop)}). "
            "Give a larger data set."
        )
    eager = float(np.mean(scores.eager))
    if stuck is not None and eager - stuck <= allowed.drop / 100 + Z_95 * math.sqrt(stuck * (1 - stuck) / count):
        return (
            f"{_scores(scores)}, and one constant answer would get {score_label(stuck)}, so the score proves nothing. "
            "Check the weights, the labels and the preprocessing."
        )
    if scores.metric.name == "detections" and eager * 100 < GROSS_DROP:
        return f"{_scores(scores)}, which is too low to show a drop. Check the labels and the preprocessing."
    return None


def _doubt_about_signals(signals: Sequence[Signal], covered: set[str], is_scored: bool) -> str | None:
    """An answer that ignores the input must not be able to pass."""
    floats = [one for one in signals if not one.exact]
    judged = [one for one in floats if one.output not in covered and one.moves]
    read = [one for one in floats if one.output in covered and one.moves]
    lost = [one for one in judged if not one.follows] + ([] if any(one.follows for one in read) else read)
    if lost:
        return (
            f"{lost[0].name} changes with the input by less than its quantization noise, so agreeing proves nothing. "
            "Use trained weights, and real inputs or a data set."
        )
    if is_scored or judged:
        return None
    for one in signals:
        if one.exact and one.moves and one.equal_values >= MOSTLY_EQUAL * one.values >= 30:
            return None
    return "These few inputs do not show whether the outputs follow the input. Give a data set, or more samples."


def _remark_on_score(scores: Scores, allowed: Allowed) -> str:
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
