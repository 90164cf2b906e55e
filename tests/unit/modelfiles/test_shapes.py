import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchmatrix.modelfiles.input_shapes import InputShape, parse_shapes, spell

IMAGE = InputShape((1, 3, 224, 224))


@pytest.mark.parametrize(
    "typed",
    [
        *("1,3,224,224", "1x3x224x224", "(1,3,224,224)", "[1,3,224,224]", "1, 3, 224, 224", " [1 3 224 224] "),
        *("1 x 3 x 224 x 224", "1X3X224X224", "1\u00d73\u00d7224\u00d7224", "torch.Size([1, 3, 224, 224])"),
        *("[[1,3,224,224]]", "((1, 3, 224, 224),)", "'1,3,224,224'", "[1,3,224,224]f32", "(1,3,224,224)@fp32"),
        *(
            "1,3,224,224:torch.float32",
            "1,\u00a03,\u00a0224,\u00a0224",
            ["1", "3", "224", "224"],
            [["1", "3", "224", "224"]],
        ),
    ],
)
def test_spellings_of_one_shape(typed):
    assert parse_shapes(typed) == (IMAGE,)


@pytest.mark.parametrize(
    "typed",
    [
        "input0:[1,3,224,224] input1:[1,10]",
        "input0:1x3x224x224,input1:1x10",
        "input0[1,3,224,224],input1[1,10]",
        "input0=1,3,224,224; input1=1,10",
        '{"input0": [1, 3, 224, 224], "input1": [1, 10]}',
        {"input0": ["1", "3", "224", "224"], "input1": "1,10"},
    ],
)
def test_spellings_of_named_shapes(typed):
    assert parse_shapes(typed) == (InputShape(IMAGE.shape, name="input0"), InputShape((1, 10), name="input1"))


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("(8,)", [InputShape((8,))]),
        ("8,", [InputShape((8,))]),
        ("()", [InputShape(())]),
        ("1,3 1,10", [InputShape((1, 3)), InputShape((1, 10))]),
        ("1,128:int64", [InputShape((1, 128), "int64", None, 0, 1)]),
        ("ids:[1,128]:long:5..999", [InputShape((1, 128), "int64", "ids", 5, 999)]),
        ("[2]i32,[3]u8", [InputShape((2,), "int32", None, 0, 1), InputShape((3,), "uint8", None, 0, 255)]),
        ("1x4:-1..0.5", [InputShape((1, 4), low=-1, high=0.5)]),
    ],
)
def test_dtypes_and_ranges(typed, expected):
    assert list(parse_shapes(typed)) == expected


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("", "Write them like"),
        ("__import__('os').system('true')", "Write them like|whole number"),
        ("1 3 224 224", "one shape or several"),
        ("1,3,224,224, 1,10", "one shape or several"),
        ("-1,3,224,224", "set `dynamic`"),
        ("[N,3,224,224]", "set `dynamic`"),
        ("1,0", "whole number from 1"),
        ("1,3:flaot32", "Did you mean float32"),
        ("1,3:int8:0..999", "not a range of int8"),
        ("1,3:int64:9..1", "not a range"),
        ("1,3:int64:0.5..2", "not a range"),
        ("a:1,2 a:3,4", "twice"),
        ("99999,99999,3", "limit"),
        ("1," * 9000, "longer than"),
    ],
)
def test_mistakes_name_their_fix(typed, words):
    with pytest.raises(ValueError, match=words):
        parse_shapes(typed)


@given(st.text("0123456789,x[]() :;.-@=aif_", max_size=24))
def test_any_text_is_refused_or_can_be_spelled_again(text):
    shapes = ()
    with contextlib.suppress(ValueError):
        shapes = parse_shapes(text)
    assert not shapes or parse_shapes(spell(shapes)) == shapes


@given(st.lists(st.lists(st.integers(1, 20), max_size=5).map(tuple), min_size=1, max_size=4))
def test_pythons_own_spelling_is_read_back(shapes):
    assert [shape.shape for shape in parse_shapes(" ".join(map(str, shapes)))] == shapes


def test_a_shape_that_yaml_splits_at_its_commas_says_so(select):
    for shape in ("1,1,28,28", "1,3,32"):
        with pytest.raises(Exception, match="put quotes around a shape"):
            select(f"models: [{{file: resnet18, input_shapes: {shape}}}]")
