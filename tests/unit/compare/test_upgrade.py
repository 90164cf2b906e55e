import itertools
from typing import get_args

import pytest

from support.records import cell, results
from torchmatrix.compare.changes import changes_between
from torchmatrix.compare.gate import VERDICTS
from torchmatrix.compare.slowdowns import Suspect, speed_changes
from torchmatrix.compare.upgrade import judge_upgrade
from torchmatrix.records.diagnoses import EagerComparison
from torchmatrix.records.outcome import Status
from torchmatrix.records.results import Upgrade


def verdict_on(pairs, changes, eager, speed=(), not_run=0):
    run = results(not_run=["x"] * not_run)
    run.changes, run.speed_checks = changes, list(speed)
    run.upgrade = Upgrade(title="torch", pairs=[(old.id, new.id) for old, new in pairs], eager_outputs=eager)
    return VERDICTS[judge_upgrade(pairs, run)[0]]


def verdict(*pairs, eager="same", not_run=0):
    cells = [
        tuple(side if not isinstance(side, str) else cell(v, side, side) for v, side in zip("12", pair, strict=True))
        for pair in pairs
    ]
    compared = [EagerComparison(model="net", outcome=eager, message="")] if eager else []
    return verdict_on(cells, changes_between((*pair, "torch") for pair in cells), compared, not_run=not_run)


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


@pytest.mark.parametrize(
    ("outcome", "ratio", "expected"),
    [("slower", 1.2, "unsafe"), ("same", 3, "safe"), ("unconfirmed", 3, "unknown"), ("unconfirmed", 1.06, "safe")],
)
def test_only_a_confirmed_slowdown_is_unsafe(outcome, ratio, expected):
    pair = cell("1"), cell("2")
    suspect = Suspect.of(*pair, "torch", "steady", ratio)
    suspect.check.outcome = outcome
    eager = [EagerComparison(model="net", outcome="same", message="")]
    assert verdict_on([pair], speed_changes([suspect]), eager, [suspect.check]) == expected


def test_a_program_that_is_no_longer_evaluated_was_not_checked_again():
    evaluated, wrong = cell("1", "converted", execution="evaluated"), cell("1", "mismatch", "x", stage="compare")
    plain = cell("2", "converted")
    assert [verdict(pair) for pair in ((evaluated, plain), (wrong, plain), (plain, wrong))] == ["unknown"] * 3
    assert (verdict((evaluated, evaluated)), verdict((evaluated, wrong))) == ("safe", "unsafe")


def test_failing_on_both_sides_is_not_always_failing_as_before():
    def both(*words, **fields):
        return verdict(("pass", "pass"), [cell(torch, *words, **fields) for torch in "12"])

    assert both("mismatch", "x", wrong_outputs=["aux"]) == both("crash", "killed by SIGSEGV") == "safe"
    assert (
        both("crash", "RuntimeError: DefaultCPUAllocator: can't allocate memory", reason="out-of-memory") == "unknown"
    )
    assert both("unavailable", "no iOS99", reason="unknown-name") == "unknown"
    spreads = [cell(torch, "mismatch", wrong_outputs=wrong) for torch, wrong in (("1", ["aux"]), ("2", ["aux", "out"]))]
    assert verdict(("pass", "pass"), spreads) == "unknown"
