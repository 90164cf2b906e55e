"""What a quantized output's signal shows: that it has collapsed, that it is too noisy, or nothing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from torchmatrix.judge.accuracy.signal_to_noise import Signal
from torchmatrix.judge.paired_drop import Z_95
from torchmatrix.judge.wording import counted

CLEAR_CHANGE_DB = 30  # where a constant would score less, the output moves by several steps of int8
LEAST_EQUAL, MOSTLY_EQUAL = 0.5, 0.9  # the share of an integer output's values
FEWEST_INTEGERS = 30


@dataclass(frozen=True)
class Allowed:
    drop: float = 1  # in points
    snr_db: float = 10


@dataclass(frozen=True)
class Flaw:
    message: str
    kind: str  # without figures, for the signature
    output: str


def lowest_snr_db(signals: Sequence[Signal]) -> float | None:
    return min((signal.snr_db for signal in signals if signal.power and not signal.exact), default=None)


def collapse(signal: Signal, allowed: Allowed, is_covered: bool) -> Flaw | None:
    name, kind = signal.name, f"collapse of {signal.output}"
    if signal.not_finite:
        return Flaw(f"{name} has become NaN or infinite in {counted(signal.not_finite, 'value')}.", kind, signal.output)
    if signal.exact or (is_covered and signal.part):
        return None
    is_flat = signal.values > 1 and signal.lowest == signal.highest and signal.snr_db < allowed.snr_db
    if not is_flat and not (signal.is_stuck and signal.stuck_snr_db < CLEAR_CHANGE_DB):
        return None
    what = (
        f"every value has become {signal.lowest + 0:g}" if signal.lowest == signal.highest else "it ignores the input"
    )
    hint = " It shares one quantization scale with much larger values. Return it as an output of its own."
    return Flaw(f"{name} has collapsed: {what}.{hint if signal.part else ''}", kind, signal.output)


def too_noisy(signal: Signal, allowed: Allowed) -> Flaw | None:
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
    return Flaw(said, f"noise in {signal.output}", signal.output)


def doubt_about_signals(signals: Sequence[Signal], covered: set[str], is_scored: bool) -> str | None:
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
        if one.exact and one.moves and one.equal_values >= MOSTLY_EQUAL * one.values >= FEWEST_INTEGERS:
            return None
    return "These few inputs do not show whether the outputs follow the input. Give a data set, or more samples."
