import pytest

from support.records import cell, results, timed
from torchmatrix.compare.pair_outcomes import PairJudge
from torchmatrix.compare.slowdowns import Suspect, speed_changes
from torchmatrix.compare.used_packages import split_by_use
from torchmatrix.records.changes import SpeedCheck


@pytest.mark.parametrize(
    ("before", "after", "outcome"),
    [
        (timed("1", 10), timed("3", 11), "same"),
        (timed("1", 10), timed("3", 30), "may-be-slower"),
        (timed("1", 30), timed("3", 10), "may-be-faster"),
        (timed("1", 0.01), timed("3", 0.03), "same"),
        (timed("1", 10), timed("3", 30, hardware="another"), "speed-unknown"),
        (timed("1", 10), timed("3", 30, route="another"), "speed-unknown"),
        (cell("1", memory_runs_mb=[10]), cell("3", memory_runs_mb=[500]), "may-take-more-memory"),
        (cell("1", memory_runs_mb=[500]), cell("3", memory_runs_mb=[10]), "better"),
        (cell("1", "mismatch", max_abs_error=50), cell("3", "mismatch", max_abs_error=1), "better"),
        (cell("1", artifact_bytes=10**6), cell("3", artifact_bytes=10**7), "larger"),
        (cell("1", "mismatch", max_abs_error=1), cell("3", "mismatch", max_abs_error=50), "changed"),
        (cell("1", "mismatch", max_abs_error=1), cell("3", "mismatch", max_abs_error=2), "same"),
        (cell("1"), cell("3", "converted"), "lost"),
        (cell("1", "converted"), cell("3"), "unknown"),
        (cell("1", "unverified"), cell("3", "unverified"), "unknown"),
    ],
)
def test_cells_that_the_run_did_not_compare(before, after, outcome):
    assert PairJudge(results()).outcome(before, after) == outcome


def test_rounds_overrule_stored_timings():
    run = results(timed("1", 10), timed("2", 30))
    run.speed_checks = [SpeedCheck(before="net-1", after="net-2", measure="steady", outcome="same", stored_ratio=3)]
    assert PairJudge(run).outcome(*run.cells) == PairJudge(run).outcome(*run.cells[::-1]) == "same"


def test_a_confirmed_slowdown_still_shows_a_version_later():
    run = results(timed("1", 10), timed("2", 12), timed("3", 12.3))
    check = SpeedCheck(before="net-1", after="net-2", measure="steady", outcome="slower", stored_ratio=1.2)
    run.changes = speed_changes([Suspect(*run.cells[:2], "torch", check)])
    assert PairJudge(run).outcome(run.cells[0], run.cells[2]) == "may-be-slower"


def test_packages_that_a_cell_uses_come_first_and_one_in_its_error_before_all():
    names = ["apache-tvm", "apache-tvm-ffi", "certifi", "charset-normalizer", "numpy", "protobuf", "timm", "torch"]
    packages = dict.fromkeys(names, "2")
    failing = cell(
        "2", "fail", "protobuf says no", packages=packages, backend_package="apache-tvm", direct_packages=["timm"]
    )
    used, others = split_by_use(dict.fromkeys(names, ("1", "2")), failing)
    assert list(used) == ["protobuf", "torch", "apache-tvm", "timm", "numpy", "apache-tvm-ffi"]
    assert list(others) == ["certifi", "charset-normalizer"]
