import pytest

from torchmatrix.config.backends import built_in
from torchmatrix.plan.recipe import Recipe
from torchmatrix.worker.protocol.dimensions import stated_ranges

ONNX = built_in()["onnxruntime"]


@pytest.mark.parametrize(
    "written",
    [{"Batch": "1 .. 08", "2": None}, [{"batch": "1..8"}, "2"], "batch=1..8, 2", ["batch=1..8", "2", "2"]],
)
def test_a_range_has_one_form_however_it_is_written(written):
    options = ONNX.checked_options({"dynamic": written})
    assert (options, stated_ranges(options)) == ({"dynamic": ["batch=1..8", "2"]}, {"batch": (1, 8)})
    recipe = Recipe.of(ONNX, options)
    assert (recipe.varied(), str(recipe)) == (recipe, "ONNX Runtime (dynamic batch=1..8+2, precision float32)")


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ({"batch": "8..1"}, "is reversed"),
        ({"batch": "0..8"}, "starts at 0"),
        ({"batch": "4..4"}, "holds one size"),
        ({"batch": "1..99999999999"}, "too large to run"),
        *(({"batch": ends}, "two whole numbers") for ends in ("8", "1-8", "1..", "-1..8", "1..2.5", ["1", "8"])),
        ({"bach": "1..8"}, "takes batch, sequence"),
        ({}, "takes batch, sequence"),
        ([], "takes batch, sequence"),
        (["batch", "batch=1..8"], "names `batch` twice"),
    ],
)
def test_a_bad_range_is_named(written, said):
    with pytest.raises(ValueError, match=said):
        ONNX.checked_options({"dynamic": written})
