"""Matrix products and attention."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np

from .elementwise import softmax
from .values import Array, as_floats, require

# The only two that MIL has, with their letters in order of appearance.
_EQUATIONS = {"abcd,adce->abce", "abc,cbd->abd"}


def _product(x: Array, y: Array) -> Array:
    if x.dtype.kind == y.dtype.kind == "f":
        return as_floats(x) @ as_floats(y)
    return np.matmul(x, y)


def linear(x: Array, weight: Array, bias: Array = 0) -> Array:
    require(x.dtype.kind == "f", "on integers")  # Core ML cannot run that (apple/coremltools#2575)
    return _product(x, weight.T) + bias


def matmul(x: Array, y: Array, transpose_x: Array, transpose_y: Array) -> Array:
    return _product(
        x.swapaxes(-1, -2) if transpose_x and x.ndim > 1 else x,
        y.swapaxes(-1, -2) if transpose_y and y.ndim > 1 else y,
    )


def einsum(values: list[Array], equation: str) -> Array:
    letters = list(dict.fromkeys(filter(str.isalpha, equation)))
    renamed = "".join(chr(ord("a") + letters.index(sign)) if sign in letters else sign for sign in equation)
    require(renamed.replace(" ", "") in _EQUATIONS, f"with the equation `{equation}`")
    x, y = values
    return _product(x.swapaxes(-3, -2), y.swapaxes(-3, -2)).swapaxes(-3, -2)


def scaled_dot_product_attention(query: Array, key: Array, value: Array, attn_mask: Array = None) -> Array:
    scores = _product(query, key.swapaxes(-1, -2)) / query.shape[-1] ** 0.5
    if attn_mask is not None:
        added = np.where(attn_mask, 0, -np.inf).astype(np.float32) if attn_mask.dtype == bool else attn_mask
        # The specification defers to PyTorch, which gives NaN or zero depending on its release.
        require(not np.isneginf(added).all(-1).any(), "with a row that is wholly masked")
        scores = scores + added
    return _product(softmax(scores, -1), value)


OPS: dict[str, Callable[..., Any]] = {
    "einsum": einsum,
    "linear": linear,
    "matmul": matmul,
    "scaled_dot_product_attention": scaled_dot_product_attention,
}
