import pytest

from support.records import cell
from torchmatrix.compare.changes import find_changes


def changes(*cells):
    return [(change.kind, change.before, change.after) for change in find_changes(cells)]


@pytest.mark.parametrize(
    ("before", "after", "kind"),
    [
        (("pass",), ("mismatch", "x"), "broke"),
        (("converted",), ("fail", "x"), "broke"),
        (("crash", "x"), ("pass",), "fixed"),
        (("fail", "x"), ("fail", "y"), "changed"),
        (("fail", "x at 0x1"), ("fail", "x at 0x2"), None),
        (("fail", "x"), ("unverified",), None),
        (("pass",), ("error", "no disk"), None),
        (("unavailable", "no wheel"), ("fail", "x"), None),
    ],
)
def test_kinds(before, after, kind):
    found = changes(cell("1.10.0", *after), cell("1.9.0", *before))
    assert found == ([(kind, "net-1.9.0", "net-1.10.0")] if kind else [])


def test_only_neighbours_are_compared_stepping_over_cells_without_a_verdict():
    cells = [cell("1.0"), cell("2.0"), cell("3.0", "error", "no disk"), cell("4.0", "fail", "x")]
    assert changes(*cells, cell("3.5", model="other")) == [("broke", "net-2.0", "net-4.0")]


def test_two_axes_are_walked_one_at_a_time():
    cells = [
        cell(torch, "fail" if (torch, tools) == ("2.1", "7.0") else "pass", "x", {"coremltools": tools})
        for torch in ("2.0", "2.1")
        for tools in ("7.0", "7.1")
    ]
    assert changes(*cells) == [("broke", "net-2.0-7.0", "net-2.1-7.0"), ("fixed", "net-2.1-7.0", "net-2.1-7.1")]


def test_a_named_torchvision_moves_with_torch():
    cells = [cell("1.11", pins={"torchvision": "0.12"}), cell("1.12", "fail", "x", {"torchvision": "0.13"})]
    assert [change.axis for change in find_changes(cells)] == ["torch"]


def test_everything_that_differs_is_listed():
    before = cell("1.0", packages={"torch": "1.0", "six": "1", "numpy": "1"}, route="onnx")
    after = cell("2.0", "fail", "x", packages={"torch": "2.0", "numpy": "1"}, python="3.12", route="export")
    assert find_changes([before, after])[0].packages == {
        "python": ("3.10", "3.12"),
        "route": ("onnx", "export"),
        "six": ("1", None),
        "torch": ("1.0", "2.0"),
    }


def test_only_an_evaluated_conversion_stands_against_a_mismatch():
    def pair(first, second, execution):
        sides = {
            "wrong": {"status": "mismatch", "message": "x", "stage": "compare", "execution": "evaluated"},
            "converted": {"status": "converted", "execution": execution},
        }
        return [change.kind for change in find_changes([cell("1.0", **sides[first]), cell("2.0", **sides[second])])]

    assert (pair("wrong", "converted", "evaluated"), pair("converted", "wrong", "evaluated")) == (["fixed"], ["broke"])
    assert (pair("wrong", "converted", None), pair("converted", "wrong", None)) == (["lost"], [])
