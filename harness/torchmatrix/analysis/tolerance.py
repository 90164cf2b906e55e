"""How far an output may be from eager torch: from the precision, and the model's own noise."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Precision:
    epsilon: float
    roundings: int  # how many epsilons of relative error are innocent
    noise_factor: int  # how many times eager's own error a back end may make


# float32 kernels differ in the order of long sums and in how they approximate exp and erf. The
# half precisions accumulate in float32, so their error is mostly the rounding of each layer.
PRECISIONS = {
    "float32": Precision(2**-23, 256, 32),
    "float16": Precision(2**-10, 8, 2),
    "bfloat16": Precision(2**-7, 4, 2),
}
UNMEASURED_NOISE_EPSILONS = 128  # assumed where the model does not run in float64
SMALLEST_MASK, MASK_GAP, MOST_MASK_LEVELS = 1000, 100, 4


@dataclass(frozen=True)
class Tolerance:
    atol: float
    rtol: float
    noise: float = 0

    def allowance(self, expected: Array) -> Array:
        return np.asarray(self.atol + self.rtol * np.abs(expected))


def is_exact(array: Array) -> bool:
    return array.dtype.kind not in "fc"


def widened(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def coarsest(dtypes: Iterable[str]) -> Precision:
    """Never finer than float32: a float64 output often has float32 steps behind it."""
    found = [PRECISIONS[name] for name in ("float32", *dtypes) if name in PRECISIONS]
    return max(found, key=lambda precision: precision.epsilon)


def mask_floor(values: Sequence[Array]) -> float:
    """From where up an output's magnitudes are a mask's: the same few huge values, far above all the others."""
    rest, floor = _magnitudes(values), math.inf
    for _ in range(MOST_MASK_LEVELS):  # masks add up
        top = float(rest.max(initial=0))
        if top < SMALLEST_MASK or np.count_nonzero(level := rest >= 0.98 * top) < 2:
            break
        rest = rest[~level]
        if 0 < rest.max(initial=0) <= top / MASK_GAP:
            floor = top / 2
    return floor


def _magnitudes(values: Sequence[Array]) -> Array:
    magnitudes = np.concatenate([np.abs(widened(array)).ravel() for array in values])
    return np.asarray(magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)])


def derive(values: Sequence[Array], errors: Sequence[float], model: Precision, backend: Precision) -> Tolerance:
    """`errors` holds, for each input, eager's greatest distance from its float64 self."""
    # The median, and without masks, so that huge values excuse nothing in the others.
    magnitudes = _magnitudes(values)
    magnitudes = magnitudes[magnitudes < mask_floor([magnitudes])]
    typical = float(np.median(magnitudes)) if magnitudes.size else 0.0
    # The median again, since a single input may land on a step in the model.
    noise = statistics.median_low(errors) if errors else UNMEASURED_NOISE_EPSILONS * 2**-23 * typical
    precision = max(model, backend, key=lambda precision: precision.epsilon)
    rtol = precision.roundings * precision.epsilon
    scaled_noise = noise * precision.epsilon / model.epsilon
    return Tolerance(max(precision.noise_factor * scaled_noise, rtol * typical), rtol, noise)


def rounded_up(value: float) -> float:
    """To two digits, so that a tolerance that we quote is sure to pass."""
    if not 0 < value < math.inf:
        return value
    step = 10.0 ** (math.floor(math.log10(value)) - 1)
    return float(f"{(math.floor(value / step) + 1) * step:.2g}")
