"""Where a cell's artifact runs: here, on a GPU, under QEMU, or on another machine."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, PlainValidator, ValidationError, ValidationInfo, model_validator

from torchmatrix.errors import suggest
from torchmatrix.files import typed_path
from torchmatrix.plan.values import Many, Mapped, Strict

# `mac` is an SSH target that turns out to be one.
Kind = Literal["cpu", "cuda", "qemu", "ssh", "ssh-cuda", "mac"]
SSH_SCHEME = "ssh://"
_COMPILING = ("cpu", "mcpu", "triple", "features", "sysroot", "compiler")
_KEYS: dict[Kind, tuple[str, ...]] = {
    "cuda": ("device", "variables"),
    "qemu": ("qemu", "python", "variables", *_COMPILING),
    "ssh": ("ssh", "ssh_config", "device", "python", "folder", "variables", *_COMPILING),
    "ssh-cuda": ("ssh", "ssh_config", "device", "python", "folder", "variables"),
}


def _like(pattern: str, expected: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text!r} is not {expected}.")
        return text

    return AfterValidator(check)


def _folder(info: ValidationInfo) -> Path:
    return (info.context["folder"] if info.context else Path.cwd()).absolute()


def _path(value: Any, info: ValidationInfo) -> Path:
    """It need not exist: other machines that share the file may never select this target."""
    if not isinstance(value, str):
        raise ValueError("Expected a path.")
    return typed_path(value, _folder(info))


def _program(text: str, info: ValidationInfo) -> str:
    return str(typed_path(text, _folder(info))) if "/" in text or not text else text


LocalPath = Annotated[Path | None, PlainValidator(_path)]
Destination = Annotated[
    str,
    _like(
        r"ssh://\w[\w.@%:\[\]-]*|\w[\w.%-]*(@[\w.%-]+)*|(\w[\w.-]*@)?[\da-fA-F]*(:[\da-fA-F]*){2,}(%\w+)?",
        "an SSH destination. Write HOST, USER@HOST or ssh://USER@HOST:PORT, and put other settings in your ssh config",
    ),
]


class Target(Strict):
    """With only a name, it stands for the target that is defined under that name."""

    name: Annotated[str, _like(r"[\w][\w.@%:/\[\]-]*", "a target's name. Use letters, digits, dots and dashes")]
    qemu: Literal["aarch64", "x86_64"] | None = None
    ssh: Destination | None = None
    ssh_config: LocalPath = None
    device: Literal["cpu", "cuda"] = "cpu"
    python: Annotated[str, _like(r"[^\d\s].*", "a path. Name an interpreter that is used as it is")] | None = None
    folder: Annotated[str, _like(r".+", "a path")] | None = None
    variables: Mapped[str] = {}
    cpu: Annotated[str, _like(r"\w[\w.,=+-]*", "a CPU model, like cortex-a53 or Haswell")] | None = None
    mcpu: Annotated[str, _like(r"\w[\w.-]*", "a CPU as LLVM names it, like skylake-avx512")] | None = None
    triple: Annotated[str, _like(r"\w+(-[\w.]+){1,3}", "a triple, like aarch64-linux-gnu")] | None = None
    features: Many[Annotated[str, _like(r"[+-][\w.-]+", "a feature. Begin it with + or -, like +dotprod")]] = []
    sysroot: LocalPath = None
    compiler: Annotated[str, AfterValidator(_program)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        if isinstance(value, str):
            return {"name": value, "ssh": value} if value.startswith(SSH_SCHEME) else {"name": value}
        return value

    @model_validator(mode="after")
    def _is_coherent(self, info: ValidationInfo) -> Self:
        if self.kind == "cpu" and self.name in ("cpu", "cuda", "qemu-aarch64") and not self.is_reference:
            raise ValueError(
                f"`{self.name}` is built in. Define your own, like {{name: arm, qemu: aarch64, cpu: max}}."
            )
        if self.kind == "cpu" and self.model_fields_set - {"name"}:
            raise ValueError(f"Say where `{self.name}` is: add `ssh: USER@HOST`, `qemu: aarch64` or `device: cuda`.")
        for key in sorted(self.model_fields_set - {"name", *_KEYS.get(self.kind, ())}):
            raise ValueError(f"`{key}` means nothing for a target of the kind {self.kind}. Remove it.")
        if self.kind == "ssh-cuda" and not self.python:
            raise ValueError("GPU runtimes are not installed over SSH. Name an interpreter that has them in `python:`.")
        for name in self.variables:
            if not re.fullmatch(r"[A-Za-z_][A-Za-z\d_]*", name):
                raise ValueError(f"{name!r} is not the name of a variable.")
        if "PYTHONPATH" in self.variables and self.elsewhere and not self.python:
            raise ValueError(
                "PYTHONPATH would hide the runtime that is installed for this target. Name a `python:` too."
            )
        if self.qemu and self.python:
            self.python = str(typed_path(self.python, _folder(info)))
        return self

    @property
    def kind(self) -> Kind:
        if self.qemu:
            return "qemu"
        if self.ssh:
            return "ssh-cuda" if self.device == "cuda" else "ssh"
        return self.device

    @property
    def elsewhere(self) -> bool:
        return bool(self.qemu or self.ssh)

    @property
    def is_reference(self) -> bool:
        return self.model_fields_set == {"name"}


CPU = Target(name="cpu")
BUILT_IN = {t.name: t for t in (CPU, Target(name="cuda", device="cuda"), Target(name="qemu-aarch64", qemu="aarch64"))}


def parse_target(text: str) -> Target:
    try:
        return Target.model_validate(text)
    except ValidationError as error:
        raise ValueError(error.errors()[-1]["msg"].removeprefix("Value error, ")) from None


def defined_in(targets: Iterable[Target]) -> dict[str, Target]:
    return {target.name: target for target in targets if not target.is_reference}


def find_target(target: Target, known: dict[str, Target]) -> Target:
    if target.is_reference and target.name not in known:
        hint = f"For a machine, write {SSH_SCHEME}{target.name}." if "@" in target.name else suggest(target.name, known)
        raise ValueError(f"There is no target `{target.name}`. {hint}")
    return known[target.name] if target.is_reference else target
