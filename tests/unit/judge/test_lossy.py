"""The verdict on quantized outputs, from made-up arrays."""

import numpy as np
import pytest

from torchmatrix.judge.accuracy.metrics import UnfitData
from torchmatrix.judge.accuracy.signal_to_noise import Allowed
from torchmatrix.judge.evidence import DataCall, DataSet, EdgeCall, Evidence
from torchmatrix.judge.paired_drop import paired_drop
from torchmatrix.judge.verdict import judge_calls, with_score
from torchmatrix.worker.protocol.messages import Padding


def draw(count, *shape, seed=0):
    return list(np.random.default_rng(seed).standard_normal((count, *shape)).astype(np.float32))


def noisy(array, share=0.01):
    return (array + share * np.random.default_rng(1).standard_normal(array.shape)).astype(np.float32)


def verdict(eager, spoil=noisy, data=None, metric=None, precision="int8", **allowed):
    eager = [one if isinstance(one, dict) else {"output": one} for one in eager]
    outputs = [[spoil(array) for array in one.values()] for one in [*eager, eager[0]]]
    precise = [[array.astype(float) * (1 + 1e-7) for array in one.values()] for one in eager]
    evidence = Evidence(eager, list(eager[0].values()), precise, outputs, precision=precision, data=data)
    return with_score(judge_calls(evidence, {}, Allowed(**allowed), metric), evidence, Allowed(**allowed), metric)


def classified(count, lost=0, labelled=True, shift=0):
    """Eager torch gets each right, unless the labels are shifted. The artifact loses the first few."""
    calls = []
    for number, scores in enumerate(draw(count, 1, 10, seed=2)):
        own = scores.copy()
        if number < lost:
            own[0, scores.argmin()] = scores.max() + 0.01
        calls.append(DataCall([scores], [own], [(scores.argmax(1) + shift) % 10] if labelled else []))
    return DataSet(calls, "numbers" if labelled else "none")


@pytest.mark.parametrize(
    ("count", "lost", "status", "said"),
    [
        (2000, 0, "pass", "Top-1 accuracy is 100.0%, and 100.0% in eager torch, on 2000 samples."),
        (400, 4, "pass", "too few to rule out a drop of more than 1 point (95% interval -0.2 to 2.2)"),
        (400, 20, "mismatch", "a drop of 5 points (95% interval 2.7 to 7.2), where 1 is allowed"),
        (20, 0, "unverified", "too few to rule out a drop of 10 points"),
        (20, 15, "mismatch", "a drop of 75 points"),
    ],
)
def test_a_drop_counts_once_it_is_shown(count, lost, status, said):
    found = verdict(draw(4, 1, 10), data=classified(count, lost))
    assert (found.status, found.accuracy.value, found.accuracy.samples) == (status, 1 - lost / count, count)
    assert said in found.message


def test_the_metric_and_the_allowed_drop_can_be_chosen():
    assert verdict(draw(4, 1, 10), data=classified(400, 20), drop=5).status == "pass"
    assert verdict(draw(4, 1, 10), data=classified(400, 20), metric="top5").accuracy.value == 1
    unlabelled = verdict(draw(4, 1, 10), data=classified(400, 20, labelled=False), metric="agreement")
    assert (unlabelled.status, unlabelled.accuracy.metric, unlabelled.accuracy.value) == ("mismatch", "agreement", 0.95)
    with pytest.raises(UnfitData, match="needs a class number"):
        verdict(draw(4, 1, 10), data=classified(400, labelled=False), metric="top1")


def test_a_score_that_a_constant_would_match_proves_nothing():
    assert verdict(draw(4, 1, 10), data=classified(400, shift=1)).status == "unverified"


def data_of(spoil, label=lambda answer: [], labels="none", width=10, **fields):
    calls = [
        DataCall([one], [spoil(one, number)], label(one)) for number, one in enumerate(draw(400, 1, width, seed=3))
    ]
    return DataSet(calls, labels, **fields)


def jitter(share):
    return lambda array, seed: array + share * draw(1, *array.shape, seed=seed + 10)[0]


@pytest.mark.parametrize(
    ("spoil", "status"),
    [
        (jitter(1e-6), "pass"),
        (jitter(0.05), "unverified"),
        (lambda array, number: array * (number % 4 > 0), "mismatch"),
    ],
)
def test_a_float_export_must_also_be_right_on_the_data_set(spoil, status):
    assert verdict(draw(4, 1, 10), np.copy, data_of(spoil), None, "float32").status == status


def test_a_guessed_metric_neither_accuses_close_outputs_nor_excuses_distant_ones():
    embedding = verdict(draw(4, 1, 128), data=data_of(jitter(0.04), width=128))
    assert (embedding.status, "Say what they are" in embedding.message) == ("unverified", True)
    halved = verdict(draw(4, 1, 10), data=data_of(lambda array, _: array / 2))
    assert (halved.status, halved.accuracy.value) == ("mismatch", 1)


@pytest.mark.parametrize(
    ("label", "metric"),
    [
        (lambda answer: [answer.argmax(1).astype(float)], "top1"),
        (lambda answer: [np.eye(10)[answer.argmax()]], "top1"),
        (lambda answer: [answer], "snr"),
    ],
)
def test_labels_are_used_as_they_come_or_are_said_to_be_unused(label, metric):
    found = verdict(draw(4, 1, 10), data=data_of(jitter(1e-3), label, "numbers"))
    assert (found.status, found.accuracy.metric, "were not used" in found.message) == ("pass", metric, metric == "snr")


def test_the_output_that_the_labels_are_for_need_not_be_the_first():
    calls = [
        DataCall([-call.eager[0], *call.eager], [-call.eager[0], *call.eager], call.label)
        for call in classified(400).calls
    ]
    found = verdict([{"features": -a, "logits": a} for a in draw(4, 1, 10)], data=DataSet(calls, "numbers"))
    assert found.accuracy.value == 1


@pytest.mark.parametrize(
    ("eager", "own", "noise", "status"),
    [
        (32.5, 32.4, 0.01, "pass"),
        (92, 88, 0.01, "mismatch"),
        (0, 0.23, 0.01, "unverified"),
        (0, 0, 0.01, "unverified"),
        (1, 1, 0.01, "pass"),
        (-1e-4, -2e-3, 0.6, "mismatch"),
    ],
)
def test_a_metric_of_ones_own_may_have_any_scale(eager, own, noise, status):
    scores = [(np.array([eager]), np.array([own + 1e-6 * (number % 3)])) for number in range(400)]
    assert verdict(draw(4, 1, 10), data=data_of(jitter(noise), own_scores=lambda: scores)).status == status


def test_the_interval_holds_the_true_drop_as_often_as_it_says():
    generator, covered = np.random.default_rng(0), 0
    for _ in range(400):
        differences = generator.choice([1, 0, -1], 300, p=[0.02, 0.97, 0.01])
        drop = paired_drop(differences.clip(0), (-differences).clip(0))
        covered += drop.low <= 1 <= drop.high
    assert covered >= 376


@pytest.mark.parametrize(("noise", "status"), [(0.005, "pass"), (0.06, "mismatch")])
def test_unit_vectors_are_judged_by_their_cosine(noise, status):
    vectors = [one / np.linalg.norm(one) for one in draw(200, 1, 32)]
    found = verdict(vectors[:4], data=DataSet([DataCall([one], [noisy(one, noise)]) for one in vectors]))
    assert (found.status, found.accuracy.metric) == (status, "cosine")


def packed(array):
    return np.concatenate([640 / (1 + np.exp(-array[:, :4])), 1 / (1 + np.exp(-array[:, 4:]))], 1)


@pytest.mark.parametrize(
    ("eager", "spoil", "status", "said"),
    [
        (draw(4, 1, 50), noisy, "pass", "lowest signal-to-noise ratio is 4"),
        (draw(4, 1, 50), lambda a: noisy(a, 1), "mismatch", "at least 10 dB is needed"),
        (draw(4, 1, 50), lambda a: a * np.nan, "mismatch", "NaN"),
        (draw(4, 1, 50), lambda a: a[:, 1:], "mismatch", "shape (1, 49)"),
        ([a + 10 for a in draw(4, 1, 50)], lambda a: noisy(0 * a + 10), "mismatch", "it ignores the input"),
        (
            [a / 1000 + 10 for a in draw(4, 1, 50)],
            lambda a: a.round(1),
            "unverified",
            "less than its quantization noise",
        ),
        (
            list(map(packed, draw(4, 1, 12, 64))),
            lambda a: (a / 2.5).round() * 2.5,
            "mismatch",
            "[:, 4:12] has collapsed",
        ),
        ([np.where(np.arange(50) < 3, -np.inf, a) for a in draw(4, 1, 50)], lambda a: a.clip(-100), "pass", "200"),
        (
            [np.where(np.arange(50) < 3, -np.inf, a) for a in draw(4, 1, 50)],
            lambda a: np.where(a < -99, 0, a),
            "mismatch",
            "mask",
        ),
    ],
)
def test_without_data_each_part_must_keep_its_signal(eager, spoil, status, said):
    found = verdict(eager, spoil)
    assert found.status == status
    assert said in found.message


def test_a_class_that_is_never_likely_may_round_to_zero():
    exponentials = [np.exp(a - np.arange(40) // 20 * 9).astype(np.float32) for a in draw(4, 1, 40)]
    probabilities = [one / one.sum() for one in exponentials]
    assert verdict(probabilities, lambda a: (a * 255).round() / 255).status == "pass"


def test_an_output_that_the_metric_does_not_read_is_still_judged():
    calls = [
        DataCall([*call.eager, call.eager[0] * 2], [*call.outputs, call.eager[0] * 0], call.label)
        for call in classified(400).calls
    ]
    found = verdict([{"scores": a, "extra": a * 2} for a in draw(4, 1, 10)], data=DataSet(calls, "numbers"))
    assert (found.status, found.message) == ("mismatch", "extra has collapsed: every value has become 0.")


def detections(seed):
    corners = np.random.default_rng(seed).uniform(0, 500, (5, 2)).astype(np.float32)
    scores = np.array([0.9, 0.8, 0.7, 0.6, 0.1], np.float32)
    return {
        "o['boxes']": np.concatenate([corners, corners + 50], 1),
        "o['labels']": np.arange(5),
        "o['scores']": scores,
    }


@pytest.mark.parametrize(
    ("rows", "offset", "status"),
    [([1, 0, 2, 3], 2, "pass"), ([0, 1, 2], 0, "mismatch"), ([0, 1, 2, 3], 40, "mismatch")],
)
@pytest.mark.parametrize("labelled", [False, True])
def test_detections_are_matched_in_any_order_and_without_the_faint_ones(rows, offset, status, labelled):
    calls = []
    for boxes, labels, scores in (detections(seed).values() for seed in range(60)):
        label = [boxes[:4], labels[:4]] if labelled else []
        calls.append(DataCall([boxes, labels, scores], [boxes[rows] + offset, labels[rows], scores[rows]], label))
    found = verdict(list(map(detections, range(4))), np.copy, DataSet(calls, "boxes" if labelled else "none"))
    assert (found.status, found.accuracy.metric) == (status, "detections")


@pytest.mark.parametrize(
    ("boxes_gain", "scores_gain", "status"), [(1, 1, "pass"), (1.1, 1, "mismatch"), (1, 0.8, "mismatch")]
)
def test_detections_that_overlap_may_still_be_scaled(boxes_gain, scores_gain, status):
    def large(seed):
        found = detections(seed)
        found["o['boxes']"][:, 2:] += 900
        return found

    calls = [
        DataCall([boxes, labels, scores], [noisy(boxes * boxes_gain, 1), labels, noisy(scores * scores_gain)])
        for boxes, labels, scores in (large(seed).values() for seed in range(60))
    ]
    found = verdict(list(map(large, range(4))), np.copy, DataSet(calls))
    assert (found.status, "Neither rounding" in found.message) == (status, status == "mismatch")


def test_faint_scores_beside_boxes_are_no_dead_channel():
    faint = [
        packed(one) * np.where(np.arange(12) < 4, 1, 1e-3)[:, None].astype(np.float32) for one in draw(4, 1, 12, 64)
    ]
    assert "[:, 4:12] has collapsed" in verdict(faint, lambda a: (a / 2.5).round() * 2.5).message


def test_a_few_confident_mistakes_are_left_to_the_score():
    def one_hot(number):
        return np.eye(2, dtype=np.float32)[None, number % 2]

    calls = [
        DataCall([one_hot(n)], [one_hot(n + (n % 100 < 8))], [np.array([(n + (n % 100 < 4)) % 2])]) for n in range(400)
    ]
    found = verdict([one_hot(n) for n in range(4)], np.copy, DataSet(calls, "numbers"))
    assert (found.status, found.accuracy.snr_db < 10) == ("pass", True)


def selected(values, threshold=0.0):
    return [np.argwhere(values > threshold), values[values > threshold]]


@pytest.mark.parametrize("with_data", [False, True])
@pytest.mark.parametrize(
    ("artifact", "status"),
    [
        (lambda values: selected(noisy(values, 0.05)), "pass"),
        (lambda values: selected(values, 0.7), "mismatch"),
        (lambda values: selected(-values), "mismatch"),
        (lambda values: [rows[::-1] for rows in selected(values)], "mismatch"),
        (lambda values: [selected(values)[0], selected(values)[1][::-1]], "mismatch"),
        (lambda values: [selected(values)[0][:, :1], selected(values)[1]], "mismatch"),
    ],
)
def test_an_output_whose_length_follows_the_values_may_gain_or_lose_a_few_rows(artifact, status, with_data):
    inputs = draw(24, 10, 11)
    eager = [dict(zip(("places", "values"), selected(one), strict=True)) for one in inputs[:4]]
    data = DataSet([DataCall(selected(one), artifact(one)) for one in inputs[4:]]) if with_data else None
    outputs = [artifact(one) for one in (*inputs[:4], inputs[0])]
    evidence = Evidence(eager, selected(inputs[0]), [], outputs, precision="int8", data=data)
    assert judge_calls(evidence, {}, Allowed(), None).status == status


@pytest.mark.parametrize(("spoil", "status"), [(noisy, "pass"), (np.negative, "mismatch")])
def test_a_batch_of_one_is_not_lost_among_larger_ones(spoil, status):
    answers = [*draw(4, 32, 10), *draw(1, 64, 10), *draw(1, 1, 10)]
    outputs = [[noisy(one)] for one in answers[:-1]] + [[spoil(answers[-1])], [noisy(answers[0])]]
    evidence = Evidence([{"output": one} for one in answers], answers[:1], [], outputs, (), "int8", sizes=["64", "1"])
    assert judge_calls(evidence, {}, Allowed(), None).status == status


@pytest.mark.parametrize(
    ("answer", "is_calibrated", "status", "findings"),
    [("sound", False, "pass", 0), ("unmasked", False, "mismatch", 0), ("unmasked", True, "pass", 1)],
)
def test_a_lossy_artifact_must_follow_a_padded_mask(answer, is_calibrated, status, findings):
    states = draw(4, 1, 8, 16)
    padded = states[0] + 0.15 * draw(1, 1, 8, 16, seed=5)[0]
    own = noisy(padded if answer == "sound" else states[0])
    own[0, 6:] = np.nan
    calls = {"padding": EdgeCall([padded], [own], paddings=[Padding(8, [[6, 7]])])}
    eager, outputs = [{"output": one} for one in states], [[noisy(one)] for one in (*states, states[0])]
    evidence = Evidence(eager, states[:1], [], outputs, (), "int8", edge_calls=calls, is_calibrated=is_calibrated)
    found = judge_calls(evidence, {}, Allowed(), None)
    assert (found.status, len(found.edges.differences)) == (status, findings)


@pytest.mark.parametrize(
    ("eager", "spoil", "said"),
    [
        ([abs(a) * 300 for a in draw(4, 64, 4)], lambda a: noisy(a * [1.2, 1, 1, 1], 2), "1.2 in its column 0"),
        ([abs(a) * 300 for a in draw(4, 1, 4, 64)], lambda a: noisy(a + 80 * np.eye(4, 1, -1), 2), "in its column 1"),
        ([a + 50 for a in draw(4, 32)], lambda a: noisy((a + 50) / 2), "scaled by 0.5 about its mean"),
        ([a > 2 for a in draw(4, 1, 32, 32)], lambda a: a & a[:, ::-1], "Apart from its commonest value, only"),
    ],
)
def test_a_fault_may_hide_in_a_column_a_large_mean_or_a_background(eager, spoil, said):
    found = verdict(eager, spoil)
    assert (found.status, said in found.message) == ("mismatch", True), found.message


def test_rows_that_follow_sorted_scores_are_neither_accused_nor_passed():
    def top(values):
        order = np.argsort(-values[0])[:50]
        return [values[0][order], values[1][order]]

    inputs = draw(4, 2, 400)
    eager = [dict(zip(("scores", "sizes"), top(one), strict=True)) for one in inputs]
    outputs = [top(noisy(one, 0.05)) for one in (*inputs, inputs[0])]
    found = judge_calls(Evidence(eager, top(inputs[0]), [], outputs, precision="int8"), {}, Allowed(), None)
    assert (found.status, "may follow the order of scores" in found.message) == ("unverified", True)


def test_a_drop_on_the_data_set_stands_beside_padded_inputs():
    answers, data = draw(4, 1, 10), DataSet(iter(classified(400, 40).calls), "numbers")
    eager, outputs = [{"output": one} for one in answers], [[noisy(one)] for one in (*answers, answers[0])]
    evidence = Evidence(eager, answers[:1], [], outputs, (), "int8", paddings=[[Padding(8, [[6, 7]])]] * 4, data=data)
    found = judge_calls(evidence, {}, Allowed(), None)
    assert (found.status, found.accuracy.value) == ("mismatch", 0.9)
