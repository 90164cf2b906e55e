import pytest

from support.records import cell, results


@pytest.mark.parametrize(
    ("cells", "code"),
    [
        ([cell("1.0"), cell("2.0", "converted"), cell("3.0", "unverified"), cell("4.0", "unavailable")], 0),
        ([cell("1.0", "fail", expected="known")], 0),
        ([cell("1.0", "fail", context=True), cell("1.5", "error", context=True), cell("2.0")], 0),
        ([cell("1.0", "timeout"), cell("2.0", "error")], 1),
        ([cell("1.0", "converted", required=True)], 1),
        ([cell("1.0", "fail", expected="known", required=True)], 1),
        ([cell("1.0", "error", bad_model_file=True), cell("2.0", "fail")], 2),
        ([cell("1.0"), cell("2.0", "error")], 3),
        ([cell("1.0", "unavailable")], 3),
        ([], 3),
    ],
)
def test_exit_codes(cells, code):
    assert results(*cells).exit_code == code


def test_an_interrupted_run_is_never_green():
    assert results(cell("1.0"), not_run=["x"]).exit_code == 130
