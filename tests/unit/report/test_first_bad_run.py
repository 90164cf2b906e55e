import pytest

from support.records import cell, results
from torchmatrix.compare.baseline import comparison_of
from torchmatrix.history.trends import add_trends
from torchmatrix.records.stored import PastRun


def first_bad_night(errors, baseline=None, without_figures=0):
    nights = [results(cell("1", "mismatch", max_abs_error=error), night=n) for n, error in enumerate(errors)]
    past = list(map(PastRun.of, nights[:-1]))
    for run in past[:without_figures]:
        run.cells = [one._replace(max_abs_error=None, wrong_outputs=None) for one in run.cells]
    if baseline is not None:
        comparison_of(nights[-1], nights[baseline]).apply(nights[-1])
    add_trends(nights[-1], past)
    return (nights[-1].history["net-1"].first_bad - nights[0].started).days


@pytest.mark.parametrize(
    ("errors", "baseline", "night"),
    [
        ([1, 1, 2, 1], 0, 0),
        ([1, 1, 50], 0, 2),
        ([1, 1, 50, 50], 0, 2),
        ([1, 1, 50, 50], 2, 2),  # accepted since
        ([1, 1, 50, 50], None, 2),
        ([1, 50, 1], 0, 0),
        ([1, 1, None], 0, 2),  # no longer finite
    ],
)
def test_a_mismatch_is_dated_to_the_run_in_which_it_got_this_bad(errors, baseline, night):
    assert first_bad_night(errors, baseline) == night


def test_runs_that_kept_no_figures_do_not_date_a_worse_mismatch():
    assert first_bad_night([1, 1, 1, 50], 0, without_figures=3) == 3
    assert first_bad_night([1, 1, 1, 1], 0, without_figures=3) == 0
