"""The documented formulas as plain loops, for the ops that coremltools has no value inference for."""

import itertools
import math

import numpy as np


def _taps(position, kernel, strides, before, dilations):
    """Each offset in the kernel, and the place in the unpadded tensor that it meets."""
    for offset in np.ndindex(*kernel):
        yield (
            offset,
            tuple(
                p * s + o * d - b for p, s, o, d, b in zip(position, strides, offset, dilations, before, strict=True)
            ),
        )


def _inside(place, sizes):
    return all(0 <= at < size for at, size in zip(place, sizes, strict=True))


def conv(x, weight, bias, sizes, before, strides, dilations, groups):
    result = np.zeros((len(x), len(weight), *sizes))
    per_group = weight.shape[1]
    for n, channel, *position in np.ndindex(*result.shape):
        first = channel // (len(weight) // groups) * per_group
        result[(n, channel, *position)] = bias[channel] + sum(
            weight[(channel, c, *offset)] * x[(n, first + c, *place)]
            for offset, place in _taps(position, weight.shape[2:], strides, before, dilations)
            for c in range(per_group)
            if _inside(place, x.shape[2:])
        )
    return result


def conv_transpose(x, weight, bias, sizes, before, strides, dilations, groups):
    per_group = weight.shape[1]
    result = np.zeros((len(x), per_group * groups, *sizes)) + bias.reshape(-1, *[1] * len(sizes))
    for n, channel, *position in np.ndindex(*x.shape):
        first = channel // (len(weight) // groups) * per_group
        taps = _taps(position, weight.shape[2:], strides, before, dilations)
        for (offset, place), c in itertools.product(taps, range(per_group)):
            if _inside(place, sizes):
                result[(n, first + c, *place)] += x[(n, channel, *position)] * weight[(channel, c, *offset)]
    return result


def pool(reduce, x, sizes, before, kernel, strides):
    """`reduce` gets the values of a window that are not padding."""
    result = np.zeros((*x.shape[:2], *sizes))
    for n, channel, *position in np.ndindex(*result.shape):
        taps = _taps(position, kernel, strides, before, [1] * len(kernel))
        window = [x[(n, channel, *place)] for _, place in taps if _inside(place, x.shape[2:])]
        result[(n, channel, *position)] = reduce(window)
    return result


def each(shape, formula):
    return np.array([formula(*index) for index in np.ndindex(*shape)]).reshape(shape)


def local_response_norm(x, size, alpha, beta, k):
    def element(n, c, i):
        neighbours = [x[n, j, i] for j in range(x.shape[1]) if abs(j - c) <= size // 2]
        return x[n, c, i] / (k + alpha / size * sum(value**2 for value in neighbours)) ** beta

    return each(x.shape, element)


def bilinear(x, rows, columns):
    """Of one channel, at the given sampling points."""

    def element(_, i, j):
        return sum(
            x[0, r, c] * max(0, 1 - abs(rows[i] - r)) * max(0, 1 - abs(columns[j] - c))
            for r, c in np.ndindex(*x.shape[1:])
        )

    return each((1, len(rows), len(columns)), element)


def norm(values):
    return math.sqrt(sum(value**2 for value in values))
