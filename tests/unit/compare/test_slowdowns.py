import numpy as np
import pytest

from support.records import timed
from torchmatrix.compare.slowdowns import FALSE_ALARMS, LOOKS, Effect, is_read_as_slowdown, nominate, read_rounds
from torchmatrix.config.settings import Slowdowns
from torchmatrix.records.changes import SpeedCheck


def outcome(fast, slow, least=Effect(0.1, 0.1), false_alarms=FALSE_ALARMS):  # noqa: B008
    readings = (read_rounds(fast[:n], slow[:n], least, false_alarms) for n in range(1, LOOKS[-1] + 1))
    return next(reading.outcome for reading in readings if reading.outcome)


def noisy(seed, ms, spread):
    return list(ms * np.random.default_rng(seed).lognormal(0, spread, LOOKS[-1]))


@pytest.mark.parametrize(
    ("after", "measures"),
    [
        (timed("2", 10.2), []),
        (timed("2", 11), ["steady"]),
        (timed("2", 10, first_call=500), ["first_call"]),
        (timed("2", 30, hardware="another CPU"), []),
        (timed("2", 30, route="export"), []),
    ],
)
def test_what_is_nominated(after, measures):
    assert [one.check.measure for one in nominate(timed("1", 10), after, "torch", Slowdowns())] == measures


def test_noise_alarms_no_more_than_stated_and_a_fifth_more_always():
    identical = [outcome(noisy(2 * n, 10, 0.1), noisy(2 * n + 1, 10, 0.1)) for n in range(200)]
    assert identical.count("differs") <= FALSE_ALARMS * len(identical)
    assert {outcome(noisy(2 * n, 10, 0.05), noisy(2 * n + 1, 12, 0.05)) for n in range(30)} == {"differs"}


def test_a_machine_that_drifts_between_rounds_hides_nothing():
    drift = np.array(noisy(0, 10, 0.5))
    assert outcome(drift * noisy(1, 1, 0.05), drift * noisy(2, 1.2, 0.05)) == "differs"


def test_a_certain_difference_below_the_least_effect_is_none():
    assert outcome(noisy(0, 10, 0.001), noisy(1, 10.5, 0.001)) == "same"
    assert outcome(noisy(0, 0.01, 0.001), noisy(1, 0.05, 0.001)) == "same"


def test_what_the_rounds_cannot_tell_is_not_cleared():
    assert outcome([10] * LOOKS[-1], [6, 24] * (LOOKS[-1] // 2), Effect(0.11, 0.1)) == "unconfirmed"


def test_more_suspects_need_more_rounds():
    fast, slow = noisy(0, 10, 0.01)[: LOOKS[1]], noisy(1, 20, 0.01)[: LOOKS[1]]
    alone, among_many = (read_rounds(fast, slow, Effect(0.1, 0.1), FALSE_ALARMS / n).outcome for n in (1, 5000))
    assert (alone, among_many) == ("differs", None)


@pytest.mark.parametrize(("stored", "after_ms", "slowdown"), [(1.1, 9, True), (0.6, 6, False), (0.6, 12, True)])
def test_a_seeming_speed_up_is_a_suspect_once_its_rounds_are_slower(stored, after_ms, slowdown):
    check = SpeedCheck(before="a", after="b", measure="steady", stored_ratio=stored)
    check.before_ms, check.after_ms = [10] * 4, [after_ms] * 4
    assert is_read_as_slowdown(check) == slowdown


@pytest.mark.parametrize(
    ("calls", "after_ms", "is_suspect"), [(150, 9, False), *((15, ms, True) for ms in (9, 7, 6.7, 6))]
)
def test_only_a_long_timing_clears_a_cell(calls, after_ms, is_suspect):
    before, after = timed("1", 10), timed("2", after_ms)
    for side in (before, after):
        side.latency_ms.calls, side.latency_ms.mean = calls, side.latency_ms.median
    assert bool(list(nominate(before, after, "torch", Slowdowns()))) == is_suspect
