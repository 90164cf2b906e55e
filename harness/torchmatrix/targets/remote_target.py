"""The keys of matrix.yaml that all targets beyond this machine have."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, PlainValidator, ValidationInfo, model_validator

from torchmatrix.config.targets import Kind, Target, matching
from torchmatrix.config.values import Many
from torchmatrix.core.files import typed_path

COMPILER_KEYS = {"cpu", "mcpu", "triple", "features", "sysroot", "compiler"}


def matrix_folder(info: ValidationInfo) -> Path:
    return (info.context["folder"] if info.context else Path.cwd()).absolute()


def _path(value: Any, info: ValidationInfo) -> Path:
    """A path that need not exist, since other machines that share the file may never select this target."""
    if not isinstance(value, str):
        raise ValueError("Expected a path.")
    return typed_path(value, matrix_folder(info))


def _program(text: str, info: ValidationInfo) -> str:
    return str(typed_path(text, matrix_folder(info))) if "/" in text or not text else text


LocalPath = Annotated[Path | None, PlainValidator(_path, json_schema_input_type=str)]


class RemoteTarget(Target):
    python: Annotated[str, matching(r"[^\d\s].*", "a path. Name an interpreter that is used as it is")] | None = None
    cpu: Annotated[str, matching(r"\w[\w.,=+-]*", "a CPU model, like cortex-a53 or Haswell")] | None = None
    mcpu: Annotated[str, matching(r"\w[\w.-]*", "a CPU as LLVM names it, like skylake-avx512")] | None = None
    triple: Annotated[str, matching(r"\w+(-[\w.]+){1,3}", "a triple, like aarch64-linux-gnu")] | None = None
    features: Many[Annotated[str, matching(r"[+-][\w.-]+", "a feature. Begin it with + or -, like +dotprod")]] = []
    sysroot: LocalPath = None
    compiler: Annotated[str, AfterValidator(_program)] | None = None

    @model_validator(mode="after")
    def _keeps_the_runtime_visible(self) -> Self:
        if "PYTHONPATH" in self.variables and not self.python:
            raise ValueError(
                "PYTHONPATH would hide the runtime that is installed for this target. Name a `python:` too."
            )
        return self

    @classmethod
    def built_in(cls) -> Sequence[Target]:
        return []

    @property
    def kind(self) -> Kind:
        """What a back end takes it for. Any other real machine is like one behind SSH."""
        return "ssh-cuda" if self.device == "cuda" else "ssh"

    @property
    def elsewhere(self) -> bool:
        return True

    @property
    def emulated(self) -> bool:
        return False
