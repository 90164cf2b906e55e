import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchmatrix.judge.evidence import Evidence
from torchmatrix.judge.floats.verdict import judge

NAMED = ["output[0]['boxes']", "output[0]['labels']", "output[0]['scores']"]
UNNAMED = ["output[0]", "output[1]", "output[2]"]


def detections(seed, count=20):
    random = np.random.default_rng(seed)
    boxes = random.uniform(0, 200, (count, 4)).astype(np.float32)
    return [boxes, random.integers(1, 5, count), np.linspace(0.9, 0.3, count, dtype=np.float32)]


def verdict(change, on=(2,), names=NAMED, thresholds=(), caps=(), counts=(20, 20, 20, 20)):
    eager = [detections(seed, count) for seed, count in enumerate(counts)]
    outputs = [[array.copy() for array in eager[sample]] for sample in (0, 1, 2, 3, 0)]
    for call in on:
        outputs[call] = change(*outputs[call])
    evidence = Evidence(
        eager=[dict(zip(names, arrays, strict=True)) for arrays in eager],
        eager_again=eager[0],
        eager_float64=[[boxes.astype(float), labels, scores.astype(float)] for boxes, labels, scores in eager],
        outputs=outputs,
        score_thresholds=thresholds,
        detection_caps=caps,
    )
    return judge(evidence, {})


def replaced(row, score_shift=0.0):
    def change(boxes, labels, scores):
        boxes[row] += 50
        scores[row] += np.float32(score_shift)
        return [boxes, labels, scores]

    return change


def without_last(*arrays):
    return [array[:-1] for array in arrays]


@given(st.permutations(range(20)), st.sampled_from([NAMED, UNNAMED]))
def test_order_does_not_matter(order, names):
    found = verdict(lambda *arrays: [array[order] for array in arrays], on=range(5), names=names)
    assert (found.status, found.max_abs_error) == ("pass", 0)


def test_boxes_must_stay_with_their_scores():
    assert verdict(lambda boxes, labels, scores: [boxes[::-1], labels, scores]).status == "mismatch"


def test_a_wrong_label_is_a_mismatch():
    assert verdict(lambda boxes, labels, scores: [boxes, labels + (scores > 0.89), scores]).status == "mismatch"


def test_a_tie_for_the_last_place_of_a_full_list_is_forgiven():
    found = verdict(replaced(-1, 1e-7))
    assert (found.status, found.message) == ("pass", "Forgave 1 detection(s) tied at a cut-off.")


@pytest.mark.parametrize("change", [replaced(5), replaced(-1, -1e-3), without_last])
def test_nothing_else_is(change):
    assert verdict(change).status == "mismatch"


def test_the_last_place_of_a_list_that_is_not_full_is_no_cut_off():
    assert verdict(replaced(-1), counts=(20, 20, 15, 20)).status == "mismatch"
    assert verdict(replaced(-1), counts=(20, 20, 20, 15)).status == "mismatch"
    assert verdict(replaced(-1), counts=(20, 20, 20, 15), caps=[20]).status == "pass"


def test_a_box_that_is_not_finite_is_never_a_tie():
    def spoiled(boxes, labels, scores):
        boxes[-1] = np.nan
        return [boxes, labels, scores]

    assert verdict(spoiled).status == "mismatch"


def test_a_detection_may_drop_out_at_the_score_threshold_only():
    assert verdict(without_last, thresholds=[0.3]).status == "pass"
    assert "19 detections, where eager torch finds 20" in verdict(without_last, thresholds=[0.29]).message


def test_a_tie_on_several_inputs_is_not_believed():
    assert verdict(replaced(-1), on=(1, 2)).status == "unverified"


def test_finding_nothing_is_a_mismatch_unless_eager_finds_nothing_either():
    assert verdict(lambda *arrays: [array[:0] for array in arrays]).status == "mismatch"
    assert verdict(None, on=(), counts=(0, 0, 0, 0)).status == "unverified"
