"""Judges those calls of a lossy artifact that one ratio over all calls would hide: other sizes, padding, warm-up."""

from collections.abc import Iterator, Sequence

import numpy as np

from torchmatrix.judge import detections
from torchmatrix.judge.accuracy.signal_to_noise import Allowed, Flaw, Signal, lowest_snr_db
from torchmatrix.judge.accuracy.signals import Call, Signals
from torchmatrix.judge.alignment import Layout
from torchmatrix.judge.detections import Outputs
from torchmatrix.judge.evidence import Answer, EdgeCall, Evidence, named
from torchmatrix.judge.floats.padding import padded_places
from torchmatrix.judge.floats.values import layout_differences

WORSE_BY, WORSE_BY_DB = 4, 6  # times the noise
CLEAR_EFFECT = 8  # times the noise, by which a mask must move an output for its loss to show
SAME_ANSWER_DB = 30


def not_finite(signals: Signals, when: str = "") -> Iterator[Flaw]:
    for one in (signal for signal in signals.all if signal.not_finite):
        yield Flaw(f"{one.name} has become NaN or infinite{when}.", f"collapse of {one.output}", one.output)


def at_other_sizes(
    evidence: Evidence, calls: Sequence[Call], empty: Signals, usual: list[Signals], allowed: Allowed
) -> Iterator[Flaw]:
    """Judges each size alone, since a small one would be lost among the rest."""
    for size, call in zip(evidence.sizes, calls[evidence.usual_inputs :], strict=True):
        signals = empty.fed([call])
        yield from not_finite(signals, f" at the size {size}")
        for flaw in _flaws_if_worse(signals, usual, allowed):
            yield Flaw(f"At the size {size}, {flaw.message}", f"size of {flaw.output}", flaw.output)


def _flaws_if_worse(signals: Signals, usual: Sequence[Signals], allowed: Allowed) -> list[Flaw]:
    sides = zip(signals.by_place, *(one.by_place for one in usual), strict=True)
    worse = {own.output for own, *others in sides if _is_worse(own, others)}
    return [flaw for flaw in signals.other_flaws(allowed) if flaw.output in worse]


def _is_worse(own: Signal, usual: Sequence[Signal]) -> bool:
    """Whether a call is noisier than a hard sample or two would explain."""
    if own.exact or own.rows or own.loudest_noise > WORSE_BY * max(one.loudest_noise for one in usual):
        return True
    typical = [np.median(one.sample_dbs) for one in usual if one.sample_dbs]
    return len(own.sample_dbs) >= 3 and bool(np.median(own.sample_dbs) < min(typical, default=0) - WORSE_BY_DB)


def under_padding(
    evidence: Evidence, example: Call, empty: Signals, usual: Signals, allowed: Allowed
) -> dict[str, Flaw | None]:
    """Each padded mask that could be compared, and what is wrong outside its padding."""
    found = {}
    for name, call in evidence.edge_calls.items():
        eager = named(call.eager, example[0])
        if not eager or not call.outputs or not call.paddings:
            continue
        if wrong := layout_differences(eager, call.outputs, empty.layout.free_axes):
            flaws = [Flaw(f"{wrong[0].output} has {wrong[0].detail}.", "", wrong[0].output)]
        else:
            plain, padded = (_outside_padding(*one, call) for one in (example, (eager, call.outputs)))
            signals, effects = empty.fed([padded]), empty.fed([plain, padded])
            flaws = [*not_finite(signals), *_flaws_if_worse(signals, [usual], allowed)]
            flaws += [
                Flaw(f"{effect.name} does not follow the mask as it does in eager torch.", "", effect.output)
                for unpadded, effect in zip(empty.fed([plain]).by_place, effects.by_place, strict=True)
                if not effect.exact and effect.change_power > CLEAR_EFFECT * unpadded.noise and not effect.follows
            ]
        reworded = (Flaw(f"With {name}, {one.message}", f"{one.output} with {name}", one.output) for one in flaws)
        found[name] = next(reworded, None)
    return found


def _outside_padding(eager: Outputs, answer: Answer, call: EdgeCall) -> Call:
    def cleared(array: np.ndarray) -> np.ndarray:
        return np.where(padded_places(array.shape, call.paddings), np.zeros_like(array), array)

    return {name: cleared(array) for name, array in eager.items()}, list(
        map(cleared, (named(answer, eager) or {}).values())
    )


def after_warm_up(evidence: Evidence, example: Call, empty: Signals) -> Iterator[Flaw]:
    """Compares the artifact's last answer to the export example with its first."""
    layout = empty.layout
    first, warm = named(example[1], example[0]), evidence.outputs[-1]
    if evidence.stateful or not first:
        return
    if wrong := layout_differences(first, warm, layout.free_axes):
        outputs = [wrong[0].output]
    else:
        signals = empty.fed([(first, warm)])
        yield from not_finite(signals, " after warm-up")
        # Other kernels may round anew, which is as much noise again as the first answer had.
        limit = min(SAME_ANSWER_DB, (lowest_snr_db(empty.fed([example]).by_place) or SAME_ANSWER_DB) - WORSE_BY_DB)
        outputs = [flaw.output for flaw in signals.other_flaws(Allowed(snr_db=limit))]
        outputs += sorted(layout.detections) if _has_other_boxes(first, named(warm, first) or {}, layout) else []
    for output in outputs:
        yield Flaw(f"After warm-up, {output} has another answer to the same input.", f"warm-up of {output}", output)


def _has_other_boxes(first: Outputs, warm: Outputs, layout: Layout) -> bool:
    if not layout.detections:
        return False
    images = zip(*(detections.boxes_in(side, layout.lists) for side in (first, warm)), strict=True)
    shares = [detections.agreement(one, other, detections.least_confident(layout.lists)) for one, other in images]
    return any(share is not None and share < 0.5 for share in shares)
