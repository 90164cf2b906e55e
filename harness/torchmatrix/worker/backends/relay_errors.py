"""Relay's errors all begin with a C++ stack, and so would share a signature. Their cause comes last."""

from __future__ import annotations

import contextlib
from typing import Iterator

_STACK = "Traceback (most recent call last)"
_SYMBOLIC_SHAPE = "Cannot allocate memory symbolic tensor shape"


def cause_in(text: str) -> str:
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if _SYMBOLIC_SHAPE in text:  # its own words read like a lack of memory
        return "The graph executor takes no shape that depends on the data. Only Relay's VM does."
    # A build may abort as it exits, after the exception that says what went wrong.
    causes = [line for line in lines if "Check failed" in line or ("Error: " in line and _STACK not in line)]
    return (causes or lines or [""])[-1]


@contextlib.contextmanager
def cause_first() -> Iterator[None]:
    """Puts an error's cause in its place. Relay's all begin with a C++ stack, and so would share a signature."""
    try:
        yield
    except Exception as error:
        if str(error).startswith(_STACK):
            print(error)
            error.args = (cause_in(str(error)),)
        raise
