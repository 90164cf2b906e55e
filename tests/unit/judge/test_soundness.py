"""Over outputs of many shapes, scales and precisions, honest rounding always passes and a fault never does."""

import zlib
from dataclasses import dataclass

import numpy as np
import pytest
from scipy.special import softmax

from torchmatrix.judge.accuracy.signal_to_noise import Allowed
from torchmatrix.judge.evidence import DataCall, DataSet, Evidence
from torchmatrix.judge.verdict import judge_calls, with_score

HONEST_SEEDS, SEEDS_FOR_A_FAULT = 28, 4
CHECKED, SCORED = 4, 6
SHAPES = [(1, 40), (32, 10), (8, 100), (2, 16, 24), (1, 4, 8, 8), (32, 4), (64,)]
KINDS = {
    "signed": lambda values: values,
    "rectified": lambda values: np.maximum(values + 0.5, 0),
    "boxes": lambda values: 1 / (1 + np.exp(-2 * values)),
    "heavy-tailed": lambda values: values * (1 + np.abs(values) / 2),
}


@dataclass
class Model:
    """A made-up model. Its outputs are what it finds, class probabilities, and a count that is always zero."""

    seed: int
    precision: str

    def __post_init__(self):
        self.random = np.random.default_rng(self.seed)
        self.shape = SHAPES[self.seed % len(SHAPES)]
        self.kind = list(KINDS.values())[self.random.integers(len(KINDS))]
        self.scale = 10 ** self.random.uniform(-2, 2.5)
        self.inner_noise = {
            "float32": 2e-7,
            "float16": 3e-4,
            "bfloat16": 2e-3,
            "int8": self.random.uniform(0.005, 0.04),
        }[self.precision]
        calibration = [self.outputs(self.draw()) for _ in range(8)]  # so few that later values are clipped
        self.ranges = [(min(0, np.min(arrays)), np.max(arrays)) for arrays in zip(*calibration, strict=True)]

    def draw(self):
        return self.random.normal(size=self.shape), 1.5 * self.random.normal(size=(32, 10))

    def outputs(self, inner, noise=0):
        found, logits = (values + noise * self.random.normal(size=values.shape) for values in inner)
        return [self.scale * self.kind(found), softmax(logits, 1), np.zeros(3)]

    def eager(self, inner):
        return [array.astype(np.float32) for array in self.outputs(inner, 2e-7)]

    def artifact(self, inner):
        arrays = self.outputs(inner, self.inner_noise)
        return [self.rounded(array, *ends).astype(np.float32) for array, ends in zip(arrays, self.ranges, strict=True)]

    def rounded(self, array, low, high):
        if self.precision == "int8":
            step = (high - low) / 255 or 1
            return step * np.round(np.clip(array, low, high) / step)
        fraction, exponent = np.frexp(array)
        levels = 2.0 ** {"float32": 24, "float16": 11, "bfloat16": 8}[self.precision]
        return np.ldexp(np.round(fraction * levels) / levels, exponent)

    def status(self, fault=lambda outputs, call: outputs, with_data=False):
        def shipped(inner, call):
            return [array.astype(np.float32) for array in fault(self.artifact(inner), call)]

        def data():
            calls = [DataCall(self.eager(one), shipped(one, "data"), [one[1].argmax(1)]) for one in scored]
            return DataSet(calls, "numbers") if with_data else None

        checked, scored = [self.draw() for _ in range(CHECKED)], [self.draw() for _ in range(SCORED * with_data)]
        eager = [dict(zip(("found", "classes", "zeros"), self.eager(one), strict=True)) for one in checked]
        outputs = [shipped(one, "checked") for one in checked]
        outputs.append(shipped(checked[0], "warm"))
        facts = {
            "precision": self.precision,
            "eager_on_nan": [np.nan * array for array in outputs[0][:2]] + [np.zeros(3)],
        }
        evidence = Evidence(
            eager, list(eager[0].values()), list(map(self.outputs, checked)), outputs, data=data(), **facts
        )
        found = with_score(judge_calls(evidence, {}, Allowed(drop=5), None), evidence, Allowed(drop=5), None)
        return found.status, found.message


def in_found(change):
    return lambda outputs, call: [change(outputs[0]), *outputs[1:]]


def in_classes(change):
    return lambda outputs, call: [outputs[0], change(outputs[1]), outputs[2]]


def after_warm_up(fault):
    return lambda outputs, call: fault(outputs, call) if call == "warm" else outputs


def without_a_row(array):
    array = array.copy()
    array[(-1,) * (array.ndim - 1) if array.ndim > 1 else np.s_[:]] = 0
    return array


def without_a_channel(array):
    channels = np.arange(array.shape[-1])
    return array * (channels != 2 if array.size >= 8 * len(channels) else channels % 4 != 2)


FAULTS = {
    "gain": in_found(lambda array: 1.25 * array),
    "loss": in_found(lambda array: 0.8 * array),
    "offset": in_found(lambda array: array + 0.2 * np.sqrt(np.mean(array**2))),
    "spread halved": in_found(lambda array: (array + array.mean()) / 2),
    "empty row": in_found(without_a_row),
    "empty channel": in_found(without_a_channel),
    "reversed": in_found(lambda array: array[..., ::-1]),
    "one NaN": in_found(lambda array: np.where(array == array.max(), np.nan, array)),
    "lost softmax": in_classes(lambda array: np.log(array + 1e-4)),
    "halved scores": in_classes(lambda array: array / 2),
    "huge for zero": lambda outputs, call: [*outputs[:2], np.array([0, 1e6, 0])],
    "NaN after warm-up": after_warm_up(in_found(lambda array: array * np.nan)),
    "gain after warm-up": after_warm_up(in_found(lambda array: 1.25 * array)),
}
precisions = pytest.mark.parametrize("precision", ["float32", "float16", "bfloat16", "int8"])
with_and_without_data = pytest.mark.parametrize("with_data", [False, True], ids=["no data", "data"])


@precisions
@with_and_without_data
def test_honest_rounding_passes(precision, with_data):
    for seed in range(HONEST_SEEDS):
        status, message = Model(seed, precision).status(with_data=with_data)
        assert status == "pass", (seed, message)


@precisions
@with_and_without_data
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_a_mismatch(precision, with_data, fault):
    first = zlib.crc32(f"{precision} {with_data} {fault}".encode())
    for seed in range(first, first + SEEDS_FOR_A_FAULT):
        status, message = Model(seed, precision).status(FAULTS[fault], with_data)
        assert status == "mismatch", (seed, message)
