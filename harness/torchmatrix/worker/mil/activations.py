"""Activation functions."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np

from .declining import chosen, require
from .elementwise import erf
from .tensors import Array, per_channel


def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def leaky_relu(x: Array, alpha: Array) -> Array:
    return np.where(x < 0, alpha * x, x)


def clamped_relu(x: Array, alpha: Array, beta: Array) -> Array:
    require(beta >= 0, "with a negative beta")  # there the documented formula and value inference differ
    return np.minimum(leaky_relu(x, alpha), beta)


_GELU_GATES: dict[str, Callable[..., Any]] = {
    "EXACT": lambda x: 0.5 * (1 + erf(x * 0.5**0.5)),
    "TANH_APPROXIMATION": lambda x: 0.5 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x))),
    "SIGMOID_APPROXIMATION": lambda x: sigmoid(1.702 * x),
}


def softmax(x: Array, axis: Array) -> Array:
    powers = np.exp(x - x.max(int(axis), keepdims=True))
    return powers / powers.sum(int(axis), dtype=np.float64, keepdims=True).astype(powers.dtype)


OPS: dict[str, Callable[..., Any]] = {
    "clamped_relu": clamped_relu,
    "elu": lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x)),
    "gelu": lambda x, mode: x * chosen(_GELU_GATES, "mode", mode)(x),
    "leaky_relu": leaky_relu,
    "linear_activation": lambda x, alpha, beta: alpha * x + beta,
    "prelu": lambda x, alpha: leaky_relu(x, per_channel(alpha, x)),
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "scaled_tanh": lambda x, alpha, beta: alpha * np.tanh(beta * x),
    "sigmoid": sigmoid,
    "sigmoid_hard": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    "silu": lambda x: x * sigmoid(x),
    "softmax": softmax,
    "softplus": softplus,
    "softplus_parametric": lambda x, alpha, beta: per_channel(alpha, x) * softplus(per_channel(beta, x) * x),
    "softsign": lambda x: x / (1 + np.abs(x)),
    "thresholded_relu": lambda x, alpha: np.where(x < alpha, 0, x),
}
