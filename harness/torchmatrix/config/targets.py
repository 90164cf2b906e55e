"""Where a cell's artifact runs. This machine is described here, and each other kind of target beside its transport."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, PlainValidator, ValidationError, ValidationInfo, model_validator

from torchmatrix.config.values import Mapped, Strict
from torchmatrix.core.errors import suggest

# The words by which a back end says where it runs. `mac` is an SSH target that turns out to be one.
Kind = Literal["cpu", "cuda", "qemu", "ssh", "ssh-cuda", "mac"]


def matching(pattern: str, expected: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text!r} is not {expected}.")
        return text

    return AfterValidator(check)


class Target(Strict):
    """This machine's CPU or GPU. With only a name, it stands for the target that is defined under that name."""

    KEY: ClassVar[str] = ""  # in a subclass, the key that marks an entry of matrix.yaml as one of its own

    name: Annotated[str, matching(r"[\w][\w.@%:/\[\]-]*", "a target's name. Use letters, digits, dots and dashes")]
    device: Literal["cpu", "cuda"] = "cpu"
    variables: Mapped[str] = {}

    @model_validator(mode="after")
    def _names_variables(self) -> Self:
        for name in self.variables:
            if not re.fullmatch(r"[A-Za-z_][A-Za-z\d_]*", name):
                raise ValueError(f"{name!r} is not the name of a variable.")
        return self

    @classmethod
    def built_in(cls) -> Sequence["Target"]:
        """The targets of this class that need no entry in matrix.yaml."""
        return [CPU, Target(name="cuda", device="cuda")]

    @classmethod
    def from_address(cls, text: str) -> dict[str, str] | None:
        """The entry that text like ssh://HOST is short for, if it is one of this class."""
        return None

    @property
    def kind(self) -> Kind:
        return self.device

    @property
    def elsewhere(self) -> bool:
        """Whether the artifact is carried to another machine or to an emulator."""
        return False

    @property
    def is_local_cpu(self) -> bool:
        return self.kind == "cpu"

    @property
    def is_local_gpu(self) -> bool:
        return self.kind == "cuda"

    @property
    def is_reference(self) -> bool:
        return self.model_fields_set == {"name"}

    @property
    def unused_keys(self) -> set[str]:
        """Keys of this class that have no effect on this target."""
        return set()

    def cache_inputs(self) -> list[Path] | None:
        """The files here that a result depends on. None if it depends on something unseen, like a GPU's driver."""
        return [] if self.is_local_cpu else None


CPU = Target(name="cpu")
TargetTypes = Sequence[type[Target]]


def built_in_targets(types: TargetTypes) -> dict[str, Target]:
    return {target.name: target for target_type in types for target in target_type.built_in()}


def target_keys(types: TargetTypes) -> set[str]:
    return {key for target_type in types for key in target_type.model_fields}


def _validate(entry: Any, context: dict[str, Any]) -> Target:
    types: TargetTypes = context["target_types"]
    if isinstance(entry, str):
        addresses = (target_type.from_address(entry) for target_type in types)
        entry = next(filter(None, addresses), {"name": entry})
    if not isinstance(entry, dict):
        return Target.model_validate(entry)
    chosen = next((one for one in types if one.KEY and entry.get(one.KEY) is not None), Target)
    of_other_types = (entry.keys() & target_keys(types)) - chosen.model_fields.keys()
    own = {key: value for key, value in entry.items() if key not in of_other_types}
    target = chosen.model_validate(own, context=context)
    if target.is_local_cpu and len(entry) > 1:
        if target.name in built_in_targets(types):
            raise ValueError(
                f"`{target.name}` is built in. Define your own, like {{name: arm, qemu: aarch64, cpu: max}}."
            )
        raise ValueError(f"Say where `{target.name}` is: add `ssh: USER@HOST`, `qemu: aarch64` or `device: cuda`.")
    if useless := of_other_types | (entry.keys() & target.unused_keys):
        raise ValueError(f"`{min(useless)}` means nothing for a target of the kind {target.kind}. Remove it.")
    return target


def _validate_in_file(entry: Any, info: ValidationInfo) -> Target:
    assert info.context
    return _validate(entry, info.context)


TargetEntry = Annotated[Target, PlainValidator(_validate_in_file, json_schema_input_type=Target)]


def parse_target(text: str, types: TargetTypes) -> Target:
    try:
        return _validate(text, {"target_types": types, "folder": Path.cwd()})
    except ValidationError as error:
        raise ValueError(error.errors()[-1]["msg"].removeprefix("Value error, ")) from None


def find_target(target: Target, known: dict[str, Target]) -> Target:
    if not target.is_reference:
        return target
    if target.name not in known:
        hint = f"For a machine, write ssh://{target.name}." if "@" in target.name else suggest(target.name, known)
        raise ValueError(f"There is no target `{target.name}`. {hint}")
    return known[target.name]
