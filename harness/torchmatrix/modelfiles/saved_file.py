"""What a saved file is."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from torchmatrix.modelfiles.input_shapes import InputShape

Kind = Literal["python", "torchscript", "exported", "module", "weights", "safetensors", "artifact", "other"]


@dataclass(frozen=True)
class SavedFile:
    path: Path
    kind: Kind
    description: str  # completes "FILE is ..."
    remedy: str = ""  # for a file that cannot be run
    artifact_format: str = ""  # its usual suffix
    origin: tuple[str, ...] = ()
    devices: frozenset[str] = frozenset()
    weights: tuple[tuple[str, tuple[int, ...]], ...] = ()
    arguments: str = ""  # of forward(), as the file declares them
    shapes: tuple[InputShape, ...] = ()  # of its stored example
    layout: Any = None
    code: tuple[str, ...] = ()  # what loading it would import and call
    module_keys: tuple[str, ...] = ()  # where a checkpoint holds whole modules

    @property
    def from_gpu(self) -> bool:
        return bool(self.devices - {"cpu", "meta"})
