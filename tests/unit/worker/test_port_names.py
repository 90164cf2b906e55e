"""Pairing names as exporters and people spell them."""

import itertools

import pytest

from torchmatrix.worker.backends.port_names import pair_by_name, pair_up


def aliases(names):
    return [[name] for name in names.split()]


@pytest.mark.parametrize(
    ("own", "reference"),
    [
        ("ids mask", "ids mask"),
        ("start_logits end_logits", "start end"),
        ("start end", "start_logits end_logits"),
        ("startLogits endLogits", "start_scores end_scores"),
        ("Boxes Scores Labels", "boxes scores labels"),
        ("out_box out_score out_label", "pred_boxes pred_scores pred_labels"),
        ("out_logits out_aux_logits", "logits aux_logits"),
        ("ids mask types", "input_ids attention_mask token_type_ids"),
        ("feat probs", "features probabilities_of_classes"),
        ("past_0 past_1 past_2", "past.0 past.1 past.2"),
        ("h0 c0", "h c"),
        ("image depth", "batch.image batch.depth"),
        ("min max", "min_value max_value"),
        ("tokens mask", "ids mask"),
    ],
)
def test_names_that_say_something_decide_whatever_the_order(own, reference):
    wanted = {name: place for place, name in enumerate(own.split())}
    for names in itertools.permutations(wanted):
        assert pair_up(names, aliases(reference)) == wanted


@pytest.mark.parametrize(
    ("own", "reference"),
    [
        ("a b", "ids mask"),
        ("onnx::Gather_0 input.1", "ids input_mask"),
        ("output_1 output_2", "output[0] output[1]"),
        ("layer_1 layer_2", "layer.0 layer.1"),
        ("x_logits y_logits", "start_logits end_logits"),
        ("mean linear", "pooled mean_logits"),
        (
            "present.0.key present.0.value present.1.key present.1.value",
            "past_key_values.0.0 past_key_values.0.1 past_key_values.1.0 past_key_values.1.1",
        ),
    ],
)
def test_names_that_say_nothing_go_by_position(own, reference):
    assert pair_by_name(own.split(), aliases(reference)) == {}
    assert list(pair_up(own.split(), aliases(reference)).items()) == list(zip(own.split(), itertools.count()))


@pytest.mark.parametrize(
    ("own", "reference", "places"),
    [
        ("mask", "ids mask", {"mask": 1}),
        ("tokens", "ids mask", {}),
        ("ids mask", "input_ids attention_mask token_type_ids", {"ids": 0, "mask": 1}),
        ("input_ids position_ids", "input_ids mask token_type_ids", {"input_ids": 0}),
        ("mask_logits", "class_logits boxes", {}),
        ("a_key a_value b_key b_value", "keys.0 keys.1 values.0 values.1", {}),
    ],
)
def test_what_neither_names_nor_positions_settle_is_not_guessed(own, reference, places):
    assert pair_up(own.split(), aliases(reference)) == places


def test_positions_skip_what_the_model_ignores_only_if_names_are_too_few():
    assert pair_up(["a", "b"], aliases("x unused y"), spare=[1]) == {"a": 0, "b": 2}
    assert pair_up(["a", "b", "c"], aliases("x unused y"), spare=[1]) == {"a": 0, "b": 1, "c": 2}
