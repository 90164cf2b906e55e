"""What a back end's module provides.

    BACKEND                        a literal, which the host reads without importing the module
    route(options) -> str          how a model reaches the back end on the installed releases
    imports() -> list[str]         optional: modules to import once, before cells are forked
    export(model, example, task)   needs torch; returns a file
    convert(exported, task)        optional; returns a file
    cannot_run() -> str | None     optional: why the runtime cannot run on this machine
    load(artifact, task) -> Runner needs only the runtime and numpy

The route follows from versions alone. Trying another after a failure would hide that failure.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Callable, List

import numpy as np

Arrays = List[np.ndarray]
Runner = Callable[[Arrays], Arrays]


@dataclass
class Task:
    folder: Path
    options: dict[str, Any]  # from matrix.yaml
    convert_options: dict[str, Any]  # from the model file, for the converter's own call
    threads: int
    inputs: Arrays  # the export example
    input_dtypes: list[Any]  # as torch has them
    outputs: Arrays = field(default_factory=list)  # what eager torch gives for it
    precision: str = "float32"  # a back end that computes in less says so here
    boundary_dtypes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.input_names = [f"input_{index}" for index in range(len(self.inputs))]


def release(module: Any) -> tuple[int, ...]:
    """A package's major and minor version."""
    return tuple(int(part) for part in re.findall(r"\d+", str(module.__version__))[:2])
