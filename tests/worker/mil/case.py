"""One op with its inputs, and what must come of it."""

from typing import NamedTuple

import numpy as np

INFERRED = None  # the expected value is coremltools' own value inference


class Case(NamedTuple):
    op: str
    fed: dict  # inputs of the program, so that nothing is folded
    constants: dict
    expected: object  # an array, a tuple of them, INFERRED, or the text with which it is declined
    ios: int
    outputs: slice  # those of the op that the program returns


def case(op, fed, expected=INFERRED, ios=15, outputs=slice(None), **constants):
    return Case(op, fed if isinstance(fed, dict) else {"x": fed}, constants, expected, ios, outputs)


def noise(*shape, seed=0):
    return np.random.RandomState(seed).uniform(-3, 3, shape).astype(np.float32)


def floats(*values):
    return np.array(values, np.float32)


def ints(*values):
    return np.array(values, np.int32)
