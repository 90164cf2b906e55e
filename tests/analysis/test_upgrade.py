import itertools
from typing import get_args

import pytest

from support.records import cell
from torchmatrix.analysis.changes import changes_between
from torchmatrix.analysis.upgrade import judge_upgrade
from torchmatrix.records import EagerComparison, Latency, Status


def verdict(*pairs, eager="same", not_run=0):
    cells = [
        tuple(side if not isinstance(side, str) else cell(v, side, side) for v, side in zip("12", pair, strict=True))
        for pair in pairs
    ]
    compared = [EagerComparison(model="net", outcome=eager, message="")] if eager else []
    return judge_upgrade(cells, changes_between((*pair, "torch") for pair in cells), compared, not_run)[0]


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("pass", "pass", "safe"),
        ("converted", "converted", "safe"),
        ("fail", "pass", "safe"),
        ("fail", "fail", "safe"),
        ("unavailable", "unavailable", "safe"),
        ("pass", "mismatch", "unsafe"),
        ("converted", "fail", "unsafe"),
        ("fail", "crash", "unsafe"),
        ("pass", "converted", "unknown"),
        ("pass", "unverified", "unknown"),
        ("unverified", "unverified", "unknown"),
        ("pass", "unavailable", "unknown"),
        ("converted", "unavailable", "unknown"),
        ("pass", "error", "unknown"),
        ("error", "fail", "unknown"),
        ("error", "pass", "unknown"),
        ("timeout", "timeout", "unknown"),
        ("unavailable", "fail", "unknown"),
    ],
)
def test_one_pair_beside_a_passing_one(before, after, expected):
    assert verdict(("pass", "pass"), (before, after)) == expected


def test_safe_always_means_that_what_passed_still_passes():
    for before, after in itertools.product(get_args(Status), repeat=2):
        if verdict((before, after)) == "safe":
            assert after == "pass" or (after == "converted" and before != "pass")


def test_whatever_was_not_checked_makes_it_unknown():
    passing = ("pass", "pass")
    assert [verdict(passing, eager=outcome) for outcome in ("shifted", "unknown", None)] == ["unsafe", *["unknown"] * 2]
    assert verdict(passing, not_run=1) == verdict(("fail", "fail")) == verdict() == "unknown"
    assert verdict(("unavailable", "pass"), eager=None) == "unknown"
    wrong = [cell(torch, "mismatch", max_abs_error=error) for torch, error in (("1", 2e-4), ("2", 1e3))]
    assert verdict(passing, wrong) == "unknown"


def test_a_slowdown_that_is_not_confirmed_is_not_safe_either():
    def timed(torch, median):
        latency = Latency(median=median, p95=median, first_call=1, calls=9, eager_median=1, ratio_to_eager=1)
        return cell(torch, latency_ms=latency)

    assert [verdict((timed("1", 10), timed("2", median))) for median in (12, 30)] == ["safe", "unknown"]


def test_a_program_that_is_no_longer_evaluated_was_not_checked_again():
    evaluated, wrong = cell("1", "converted", execution="evaluated"), cell("1", "mismatch", "x", stage="compare")
    plain = cell("2", "converted")
    assert [verdict(pair) for pair in ((evaluated, plain), (wrong, plain), (plain, wrong))] == ["unknown"] * 3
    assert (verdict((evaluated, evaluated)), verdict((evaluated, wrong))) == ("safe", "unsafe")
