"""Every covered op but `const`, by its name in MIL.

A function's parameters are the op's inputs. It gets widened arrays and strings, changes none of them, and returns an
array, or a list for several outputs. Converters save the defaults, so only an input that can be absent has one here.
"""

from __future__ import annotations

from typing import Any, Callable

from . import activations, compression, elementwise, indexing, linear, norms, reductions, resampling, shapes, windows

LIST_INPUT = "values"
OPSET_PARAMETER = "ios"  # a function with this parameter is told the opset, as its iOS release

OPS: dict[str, Callable[..., Any]] = {
    **activations.OPS,
    **compression.OPS,
    **elementwise.OPS,
    **indexing.OPS,
    **linear.OPS,
    **norms.OPS,
    **reductions.OPS,
    **resampling.OPS,
    **shapes.OPS,
    **windows.OPS,
}
