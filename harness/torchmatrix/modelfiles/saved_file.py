"""What a saved file is, what it still needs before it can run, and the flags that supply that."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from torchmatrix.core.files import as_argument, shown
from torchmatrix.modelfiles.input_shapes import InputShape

Kind = Literal["python", "torchscript", "exported", "module", "weights", "safetensors", "artifact", "other"]
FACTORY = "FILE.py:FACTORY"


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

    @property
    def is_a_pointer(self) -> bool:
        """Whether it only stands for a file that Git LFS or git-annex has not fetched."""
        return "pointer" in self.description

    @property
    def needs_trust(self) -> bool:
        return self.kind == "module" or (self.kind == "exported" and bool(self.code))

    @property
    def script_classes(self) -> list[str]:
        """The classes that were defined in the script which saved the module, and so cannot be imported."""
        return [name for name in self.code if name.startswith("__main__.")] if self.kind == "module" else []

    @property
    def why_not_alone(self) -> str | None:
        """Why it cannot be the model, whatever the flags."""
        if self.kind == "other":
            return self.remedy
        if self.kind in ("weights", "safetensors"):
            return "It holds weights but no network. Name the function or class that builds the network too."
        if classes := self.script_classes:
            return (
                f"It needs {classes[0]} from the script that saved it. Name that class, and use this file as weights."
            )
        return None

    @property
    def command(self) -> str | None:
        """The command that runs it, with placeholders for what it lacks."""
        if self.kind == "other":
            return None
        words = ["--model", FACTORY, "--weights"] if self.why_not_alone else ["--model"]
        words.append(as_argument(self.path))
        if self.kind == "artifact":
            return run_command([*words, "--reference", "MODEL.py"])
        if len(self.module_keys) > 1:
            words += ["--weights-key", self.module_keys[0]]
        if not self.shapes:
            words += ["--input-shapes", self.likely_shape]
        if self.needs_trust and not self.why_not_alone:
            words.append("--trust-pickle")
        return run_command(words)

    @property
    def likely_shape(self) -> str:
        """A guess at the input's shape, with letters for what the first weight does not tell."""
        first = next((shape for _, shape in self.weights if len(shape) > 1), ())
        return f"1,{first[1]},H,W" if len(first) == 4 and first[1] <= 4 else "SHAPES"

    def refusal(self, reason: str) -> str:
        return f"{shown(self.path)} is {self.description}. {reason}" + (f"\n  {self.command}" if self.command else "")


def run_command(words: list[str]) -> str:
    return shlex.join(["torchmatrix", "run", *words])
