"""The verdict on a quantized artifact, and on what any artifact does on a data set."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from torchmatrix.judge.accuracy.metrics import Name
from torchmatrix.judge.accuracy.other_calls import after_warm_up, at_other_sizes, not_finite, under_padding
from torchmatrix.judge.accuracy.scoring import (
    Scores,
    doubt_about_model,
    doubt_about_score,
    flaws_of_score,
    remark_on_score,
    score_data,
)
from torchmatrix.judge.accuracy.signal_to_noise import Allowed, Flaw, Signal, doubt_about_signals, lowest_snr_db
from torchmatrix.judge.accuracy.signals import Signals
from torchmatrix.judge.alignment import Layout, layout_of
from torchmatrix.judge.evidence import DataCall, DataSet, Evidence
from torchmatrix.judge.floats.edge_inputs import EdgeResults
from torchmatrix.judge.floats.values import layout_differences
from torchmatrix.judge.floats.verdict import Reference, Verdict, measure_reference
from torchmatrix.judge.tolerance import PRECISIONS, Tolerance, coarsest
from torchmatrix.records.outcome import Accuracy
from torchmatrix.worker.protocol.messages import Reason

GOOD_INT8_DB, POOR_FLOAT32_DB, UNQUANTIZED_DB = 20, 40, 90
MOST_UNPAIRED_IN_FLOAT32 = 1e-3
_CALIBRATE_WITH_PADDING = "A quantizer that sees no padding can lose the mask. Add calibration() with padded inputs."
_UNUSED_LABELS = "The labels are not class numbers for any output, and were not used. Add metric(outputs, labels)."


def judge_lossy(evidence: Evidence, reference: Reference, allowed: Allowed, metric: Name | None) -> Verdict:
    eager, data, layout = reference.eager, evidence.data, _layout(evidence, reference)
    calls = list(zip(eager, evidence.outputs, strict=False))
    for number, (sample, answer) in enumerate(calls):
        if wrong := layout_differences(sample, answer, layout.free_axes):
            said = f"{wrong[0].output} has {wrong[0].detail}, on input {number + 1}."
            return _mismatch([Flaw(said, f"{wrong[0].kind} of {wrong[0].output}", wrong[0].output)])
    if evidence.is_only_timed:
        return Verdict("pass")
    empty = Signals(eager, reference.tolerances, layout)
    checked = [call for number, call in enumerate(calls) if number not in evidence.calibrated_on]
    signals = empty.fed([] if data and data.has_eager else checked)
    scores = score_data(data, metric, eager, layout, signals) if data else None
    judged = scores if data and data.has_eager else None
    if not judged and layout.detections:
        judged = score_data(DataSet([DataCall(list(one.values()), own) for one, own in checked]), None, eager, layout)
    accuracy = accuracy_of(scores or judged, signals.by_place, len(checked))
    verdict = _weigh(judged, signals, allowed)
    if verdict.status != "mismatch":
        usual = empty.fed(calls[: evidence.usual_inputs])
        flaws = [
            *not_finite(usual),
            *at_other_sizes(evidence, calls, empty, [usual, signals] if judged and data else [usual], allowed),
            *after_warm_up(evidence, calls[0], empty),
        ]
        padded = under_padding(evidence, calls[0], empty, usual, allowed)
        wrong_if_padded = {name: flaw for name, flaw in padded.items() if flaw}
        if evidence.is_calibrated:  # our choice of calibration inputs may be why
            findings = {name: f"{flaw.message} {_CALIBRATE_WITH_PADDING}" for name, flaw in wrong_if_padded.items()}
        else:
            findings, flaws = {}, [*flaws, *wrong_if_padded.values()]
        verdict = _mismatch(flaws) if flaws else replace(verdict, edges=EdgeResults(list(padded), differences=findings))
    if verdict.status == "pass" and not evidence.inputs_vary and not data:
        verdict = Verdict("unverified", "The inputs have the same values every time. Draw them at random in inputs().")
    return replace(verdict, accuracy=accuracy)


def judge_score(
    evidence: Evidence, tolerances: Mapping[str, Tolerance], allowed: Allowed, metric: Name | None
) -> Verdict:
    """The verdict on the data set, for an artifact whose checked inputs were judged within these `tolerances`."""
    assert evidence.data
    reference = measure_reference(evidence)
    layout = _layout(evidence, reference)
    signals = Signals(reference.eager, reference.tolerances, layout)
    scores = score_data(evidence.data, metric, reference.eager, layout, signals)
    accuracy, of_score = accuracy_of(scores, signals.by_place, 0), list(flaws_of_score(scores, allowed))
    flaws = [*signals.collapses(allowed), *signals.other_flaws(allowed)]
    if flaws or (of_score and (scores.metric.uses_labels or scores.wrong_layout)):
        verdict = _mismatch([*flaws, *of_score])
        said = f"It is wrong on the data set. {verdict.message}"
        return replace(verdict, wrong=Reason.WRONG_ON_DATA_SET, message=said, accuracy=accuracy)
    if doubt := signals.doubt_about_order(allowed):
        return Verdict("unverified", f"On the data set: {doubt}", accuracy=accuracy)
    is_float32 = coarsest([*evidence.dtypes, evidence.precision]) == PRECISIONS["float32"]
    is_loose = any(one.step or one.is_overridden for one in tolerances.values())  # it is quantized, or the user set one
    if is_float32 and not is_loose and accuracy.snr_db is not None and accuracy.snr_db < POOR_FLOAT32_DB:
        said = (
            f"On the data set, the signal-to-noise ratio is only {accuracy.snr_db:.1f} dB, which rounding does not "
            "explain. Give some of it as samples, to have those checked value by value."
        )
        return Verdict("unverified", said, accuracy=accuracy)
    for one in signals.by_place if is_float32 and not is_loose else ():
        if (unpaired := max(one.rows, one.own_rows) - one.paired_rows) > max(1, MOST_UNPAIRED_IN_FLOAT32 * one.rows):
            said = f"On the data set, {unpaired} rows of {one.name} have no partner, which rounding does not explain."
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


def _layout(evidence: Evidence, reference: Reference) -> Layout:
    # A model that keeps state may grow its outputs whatever the input's values.
    return layout_of(reference.eager, reference.lists, 0 if evidence.stateful else evidence.usual_inputs)


def _weigh(scores: Scores | None, signals: Signals, allowed: Allowed) -> Verdict:
    is_scored = bool(scores and scores.metric.name != "snr")
    doubt = doubt_about_score(scores, allowed) if scores and is_scored else None
    covered = set(scores.metric.speaks_for) if scores and not doubt else set()
    of_score = list(flaws_of_score(scores, allowed)) if scores else []
    flaws, noisy = signals.collapses(allowed), signals.other_flaws(allowed, covered)
    is_faithful = not flaws and not noisy and (lowest_snr_db(signals.by_place) or 0) >= GOOD_INT8_DB
    if scores and of_score and is_faithful and scores.metric.is_a_guess and not scores.wrong_layout:
        advice = "The outputs are close, and may not be class scores. Say what they are with `metric:`."
        return Verdict("unverified", f"{of_score[0].message} {advice}")
    if flaws or of_score or noisy:
        return _mismatch([*flaws, *of_score, *noisy])
    if (
        doubt := doubt
        or signals.doubt_about_order(allowed)
        or doubt_about_signals(signals.by_place, covered, is_scored)
    ):
        return Verdict("unverified", doubt)
    remarks = [remark_on_score(scores, allowed)] if scores and is_scored else []
    remarks += [_UNUSED_LABELS] if scores and scores.metric.ignores_labels else []
    return Verdict("pass", " ".join([*remarks, *_remarks_on_signals(signals.by_place, covered)]) or None)


def _remarks_on_signals(signals: Sequence[Signal], covered: set[str]) -> list[str]:
    remarks, judged = [], [one for one in signals if one.output not in covered]
    if floats := [one for one in judged if one.power and not one.exact]:
        worst = min(floats, key=lambda one: one.snr_db)
        remarks.append(f"The lowest signal-to-noise ratio is {worst.snr_db:.1f} dB, in {worst.name}.")
    if (lowest_snr_db(signals) or 0) > UNQUANTIZED_DB:
        remarks.append("Its outputs are as exact as float32's, so little or nothing seems to be quantized.")
    remarks += [
        f"{one.paired_rows} of {one.rows} rows of {one.name} are among the artifact's {one.own_rows}."
        for one in signals
        if one.paired_rows < max(one.rows, one.own_rows)
    ]
    unequal = [one for one in judged if one.exact and one.equal_values < one.values]
    return remarks + [
        f"{one.equal_values} of {one.values} values of {one.name} equal eager torch's." for one in unequal
    ]


def _mismatch(flaws: Sequence[Flaw]) -> Verdict:
    first = flaws[0]
    others = dict.fromkeys(flaw.message for flaw in flaws if flaw.kind == "score" and flaw is not first)
    outputs = list(dict.fromkeys(flaw.output for flaw in flaws))
    return Verdict("mismatch", " ".join([first.message, *others]), first.kind, wrong_outputs=outputs)
