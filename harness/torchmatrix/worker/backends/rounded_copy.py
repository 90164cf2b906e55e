"""A copy of a float16 artifact that really rounds, for a runtime that would compute the artifact itself in float32.

Each op computes in float32, as the sums of real float16 kernels do, and its result is rounded.
"""

from __future__ import annotations

import abc
import re
from typing import Tuple

import numpy as np

from ..protocol import FOREIGN_ROUTES
from ..protocol.stages import Unavailable
from .interface import Opened, Runner, Task

Layer = Tuple[str, str, str]  # its PyTorch module if the file tells that, its op, and its node's name

# Every copy rounds these too, since a runtime may drop the rounding as needless: a tie each way, an overflow,
# an underflow, a subnormal number, and the last that is finite.
WITNESS = np.array([2049, 2051, -1e5, 1e-9, 2e-7, 65519], np.float32)


class RoundedCopy(abc.ABC):
    """Only the first `rounded` layers round, so that a search can find the one that spoils the outputs."""

    def __init__(self, layers: list[Layer], task: Task) -> None:
        """`layers` are in the order in which they run."""
        self.layers = [_name(*layer, task) for layer in layers]
        self.task = task
        self.rounded = len(layers)

    @abc.abstractmethod
    def opened(self) -> Opened:
        """As `open_artifact` would return it."""

    @abc.abstractmethod
    def runner(self) -> Runner:
        """As `load` would return it."""

    @abc.abstractmethod
    def extremes(self, layer: int) -> list[float]:
        """The least and the greatest value that a layer computed in the last call, before any rounding."""


def check_witness(rounded: np.ndarray) -> None:
    with np.errstate(over="ignore"):
        if not np.array_equal(rounded, WITNESS.astype(np.float16)):
            raise Unavailable("this runtime optimizes the rounding away.")


def _name(module: str, op: str, node: str, task: Task) -> str:
    if task.route not in FOREIGN_ROUTES:  # our own export holds the user's module as `model`
        module = re.sub(r"^model(\.|$)", "", module)
    return f"`{module}` ({op})" if module else f"the {op} node `{node}`"
