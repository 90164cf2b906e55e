"""Finds the token at which a generation leaves eager torch."""

import copy
from dataclasses import replace

from torchmatrix.judge.accuracy.signal_to_noise import Allowed
from torchmatrix.judge.accuracy.signals import Signals
from torchmatrix.judge.alignment import Layout
from torchmatrix.judge.evidence import STEP, Evidence, Steps
from torchmatrix.judge.floats.values import layout_differences
from torchmatrix.judge.floats.verdict import Verdict, judge, measure_reference
from torchmatrix.judge.tolerance import Overrides
from torchmatrix.records.outcome import Generation
from torchmatrix.worker.protocol.messages import Reason


def judge_steps(evidence: Evidence, overrides: Overrides, allowed: Allowed | None) -> Verdict:
    """The verdict on a generation: by its signal where `allowed` is given, as for a lossy cell, or else by value."""
    steps = evidence.steps
    assert steps
    ties = {name.removeprefix(STEP): found for name, found in evidence.other_answers.items() if name.startswith(STEP)}
    as_calls = Evidence(
        steps.eager,
        list(steps.eager[0].values()),
        steps.eager_float64,
        steps.outputs,
        evidence.dtypes,
        evidence.precision,
        stateful=True,
        other_answers=ties,
        are_steps=True,
    )
    verdict = _by_signal(as_calls, allowed) if allowed else judge(as_calls, overrides)
    count = len(steps.eager)
    left_at = verdict.first_wrong_call + 1 if verdict.status == "mismatch" else steps.other_token_at
    generation = Generation(steps=count, left_at=left_at, own_cache=steps.own_cache)
    if verdict.is_undecided:
        return Verdict("unverified", f"In the generation: {verdict.message}", generation=generation)
    if verdict.status != "mismatch":
        return Verdict("pass", _remarks(steps, count), generation=generation)
    return replace(
        verdict,
        wrong=Reason.WRONG_GENERATION,
        message=f"It leaves eager torch at token {left_at} of {count}. {verdict.message}",
        fault=f"generation, {verdict.fault}",
        wrong_inputs=[STEP + number for number in verdict.wrong_inputs],
        generation=generation,
    )


def _by_signal(evidence: Evidence, allowed: Allowed) -> Verdict:
    reference = measure_reference(evidence)
    empty = [one for one in Signals(reference.eager, reference.tolerances, Layout()).by_place if not one.exact]
    for call, (sample, answer) in enumerate(zip(reference.eager, evidence.outputs, strict=True)):
        for wrong in layout_differences(sample, answer, {}):
            return _wrong(call, wrong.output, f"{wrong.output} has {wrong.detail}.")
        own = dict(zip(sample, answer, strict=True))
        for signal in copy.deepcopy(empty):
            signal.add(sample[signal.output], own[signal.output])
            if signal.not_finite:
                return _wrong(call, signal.output, f"{signal.name} has become NaN or infinite.")
            if signal.power and signal.snr_db < allowed.snr_db:
                ratio = f"{signal.snr_db:.1f} dB, and at least {allowed.snr_db:g} dB is needed"
                return _wrong(call, signal.output, f"There {signal.name} has a signal-to-noise ratio of {ratio}.")
    return Verdict("pass")


def _wrong(call: int, output: str, message: str) -> Verdict:
    return Verdict("mismatch", message, f"noise in {output}", wrong_outputs=[output], first_wrong_call=call)


def _remarks(steps: Steps, count: int) -> str | None:
    said = []
    if steps.other_token_at:
        said.append(
            f"At token {steps.other_token_at} of {count} it would choose otherwise than eager torch, "
            "although its outputs are within tolerance."
        )
    if not steps.own_cache:
        said.append("next_inputs() cannot run beside this runtime, so what it computes came from eager torch.")
    if count == 1:
        said.append("No generation was checked, since next_inputs() stopped after the first step.")
    return " ".join(said) or None
