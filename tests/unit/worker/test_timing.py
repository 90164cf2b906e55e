import pytest

from torchmatrix.worker.run.timing import is_enough

STEADY, SCATTERED = [10, 10.1, 10.1, 10.2, 10.3], [8, 9, 10, 12, 15]


@pytest.mark.parametrize(
    ("times", "spent", "enough"),
    [
        (STEADY, 0.2, True),
        (STEADY, 0.05, False),  # one burst
        (STEADY[:4], 0.2, False),
        (SCATTERED, 1.4, False),
        (SCATTERED, 1.5, True),
        (SCATTERED[:2], 60, False),
        ([1, *STEADY * 6, 90], 0.4, True),  # outliers do not move a median
        (SCATTERED * 200, 0.01, True),
    ],
)
def test_timing_stops_once_the_median_is_known_or_the_time_is_over(times, spent, enough):
    assert is_enough(sorted(times), spent, allowed_seconds=1.5) == enough
