"""The verdict on a quantized artifact, and on what any artifact does on a data set."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from torchmatrix.judge.accuracy.metrics import Name
from torchmatrix.judge.accuracy.scoring import (
    Scores,
    doubt_about_model,
    doubt_about_score,
    flaws_of_score,
    remark_on_score,
    score_data,
)
from torchmatrix.judge.accuracy.signal_to_noise import (
    Allowed,
    Flaw,
    Signal,
    collapse,
    doubt_about_signals,
    lowest_snr_db,
    signals_for,
    too_noisy,
)
from torchmatrix.judge.detections import DetectionList, Outputs, are_rows_of_detections
from torchmatrix.judge.evidence import DataCall, DataSet, Evidence, named
from torchmatrix.judge.floats.values import layout_differences
from torchmatrix.judge.floats.verdict import Reference, Verdict, measure_reference
from torchmatrix.judge.tolerance import PRECISIONS, Tolerance, coarsest
from torchmatrix.records.outcome import Accuracy
from torchmatrix.worker.protocol.messages import Reason

GOOD_INT8_DB, POOR_FLOAT32_DB, UNQUANTIZED_DB = 20, 40, 90
WORSE_BY_DB = 6
_UNUSED_LABELS = "The labels are not class numbers for any output, and were not used. Add metric(outputs, labels)."


def judge_lossy(evidence: Evidence, reference: Reference, allowed: Allowed, metric: Name | None) -> Verdict:
    eager, lists = reference.eager, reference.lists
    for number, (sample, answer) in enumerate(zip(eager, evidence.outputs, strict=False)):
        if wrong := layout_differences(sample, answer, lists):
            said = f"{wrong[0].output} has {wrong[0].detail}, on input {number + 1}."
            return _mismatch([Flaw(said, f"{wrong[0].kind} of {wrong[0].output}", wrong[0].output)])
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


def judge_score(
    evidence: Evidence, tolerances: Mapping[str, Tolerance], allowed: Allowed, metric: Name | None
) -> Verdict:
    """The verdict on the data set, for an artifact whose checked inputs were judged within these `tolerances`."""
    assert evidence.data
    reference = measure_reference(evidence)
    eager, lists = reference.eager, reference.lists
    signals = signals_for(eager, reference.tolerances, _unordered(eager, lists))
    scores = score_data(evidence.data, metric, eager, lists, signals)
    accuracy, of_score = accuracy_of(scores, signals, 0), list(flaws_of_score(scores, allowed))
    flaws = [flaw for one in signals if (flaw := collapse(one, allowed, is_covered=True) or too_noisy(one, allowed))]
    if flaws or (of_score and (scores.metric.uses_labels or scores.wrong_layout)):
        verdict = _mismatch([*flaws, *of_score])
        said = f"It is wrong on the data set. {verdict.message}"
        return replace(verdict, wrong=Reason.WRONG_ON_DATA_SET, message=said, accuracy=accuracy)
    is_float32 = coarsest([*evidence.dtypes, evidence.precision]) == PRECISIONS["float32"]
    is_loose = any(one.step or one.is_overridden for one in tolerances.values())  # it is quantized, or the user set one
    if is_float32 and not is_loose and accuracy.snr_db is not None and accuracy.snr_db < POOR_FLOAT32_DB:
        said = (
            f"On the data set, the signal-to-noise ratio is only {accuracy.snr_db:.1f} dB, which rounding does not "
            "explain. Give some of it as samples, to have those checked value by value."
        )
        return Verdict("unverified", said, accuracy=accuracy)
    remarks = [flaw.message for flaw in of_score]
    if scores.metric.uses_labels and scores.eager:
        remarks += filter(None, [doubt_about_model(scores, allowed)])
    remarks += [_UNUSED_LABELS] if scores.metric.ignores_labels else []
    return Verdict("pass", " ".join(remarks) or None, accuracy=accuracy)


def accuracy_of(scores: Scores | None, signals: Sequence[Signal], checked: int) -> Accuracy:
    lowest = lowest_snr_db(signals)
    accuracy = Accuracy(metric="snr", samples=scores.calls if scores else checked)
    accuracy.snr_db = None if lowest is None else round(lowest, 1)
    if scores and scores.own and np.isfinite(scores.own).all():
        accuracy.metric, accuracy.samples = scores.metric.name, len(scores.own)
        accuracy.value = float(np.mean(scores.own))
        if drop := scores.drop:
            accuracy.eager, accuracy.drop = float(np.mean(scores.eager)), (round(drop.low, 2), round(drop.high, 2))
    return accuracy


def _unordered(eager: Sequence[Outputs], lists: Sequence[DetectionList]) -> set[str]:
    """The outputs that hold detections. Quantization reorders those, so they cannot be compared place by place."""
    first = next(iter(eager[0]))
    has_rows = not lists and are_rows_of_detections([sample[first] for sample in eager])
    return {first} if has_rows else {name for one in lists for name in one.members}


def _feed(signals: Sequence[Signal], calls: Sequence[tuple[Outputs, Sequence[np.ndarray]]]) -> None:
    for sample, answer in calls:
        own = named(answer, sample) or {}
        for signal in (signal for signal in signals if signal.output in own):
            signal.add(sample[signal.output], own[signal.output])


def _at_other_sizes(evidence: Evidence, reference: Reference, allowed: Allowed) -> Verdict | None:
    """A mismatch if the sizes that a data set seldom has are much noisier than the example's size."""
    eager, usual = reference.eager, evidence.usual_inputs
    calls = list(zip(eager, evidence.outputs, strict=False))
    at_usual = signals_for(eager, reference.tolerances, _unordered(eager, reference.lists))
    at_others = [replace(signal) for signal in at_usual]
    _feed(at_usual, calls[:usual])
    _feed(at_others, calls[usual:])
    faults = [
        Flaw(
            f"At the other sizes, {other.name} has a signal-to-noise ratio of {other.snr_db:.1f} dB.",
            f"size of {other.output}",
            other.output,
        )
        for one, other in zip(at_usual, at_others, strict=True)
        if other.power and not other.exact and other.snr_db < allowed.snr_db <= one.snr_db - WORSE_BY_DB
    ]
    return _mismatch(faults) if faults else None


def _weigh(scores: Scores | None, signals: Sequence[Signal], allowed: Allowed) -> Verdict:
    is_scored = bool(scores and scores.metric.name != "snr")
    doubt = doubt_about_score(scores, allowed) if scores and is_scored else None
    covered = set(scores.metric.speaks_for) if scores and not doubt else set()
    of_score = list(flaws_of_score(scores, allowed)) if scores else []
    flaws = [flaw for signal in signals if (flaw := collapse(signal, allowed, signal.output in covered))]
    noisy = [flaw for one in signals if one.output not in covered and (flaw := too_noisy(one, allowed))]
    is_faithful = not flaws and not noisy and (lowest_snr_db(signals) or 0) >= GOOD_INT8_DB
    if scores and of_score and is_faithful and scores.metric.is_a_guess and not scores.wrong_layout:
        advice = "The outputs are close, and may not be class scores. Say what they are with `metric:`."
        return Verdict("unverified", f"{of_score[0].message} {advice}")
    if flaws or of_score or noisy:
        return _mismatch([*flaws, *of_score, *noisy])
    if doubt := doubt or doubt_about_signals(signals, covered, is_scored):
        return Verdict("unverified", doubt)
    remarks = [remark_on_score(scores, allowed)] if scores and is_scored else []
    remarks += [_UNUSED_LABELS] if scores and scores.metric.ignores_labels else []
    return Verdict("pass", " ".join([*remarks, *_remarks_on_signals(signals, covered)]) or None)


def _remarks_on_signals(signals: Sequence[Signal], covered: set[str]) -> list[str]:
    remarks, judged = [], [one for one in signals if one.output not in covered]
    if floats := [one for one in judged if one.power and not one.exact]:
        worst = min(floats, key=lambda one: one.snr_db)
        remarks.append(f"The lowest signal-to-noise ratio is {worst.snr_db:.1f} dB, in {worst.name}.")
    if (lowest_snr_db(signals) or 0) > UNQUANTIZED_DB:
        remarks.append("Its outputs are as exact as float32's, so little or nothing seems to be quantized.")
    unequal = [one for one in judged if one.exact and one.equal_values < one.values]
    return remarks + [
        f"{one.equal_values} of {one.values} values of {one.name} equal eager torch's." for one in unequal
    ]


def _mismatch(flaws: Sequence[Flaw]) -> Verdict:
    first = flaws[0]
    others = dict.fromkeys(flaw.message for flaw in flaws if flaw.kind == "score" and flaw is not first)
    outputs = list(dict.fromkeys(flaw.output for flaw in flaws))
    return Verdict("mismatch", " ".join([first.message, *others]), first.kind, wrong_outputs=outputs)
