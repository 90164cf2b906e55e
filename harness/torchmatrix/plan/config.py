"""The keys of matrix.yaml."""

import glob
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    ConfigDict,
    PlainValidator,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    model_validator,
)

from torchmatrix.plan.backends import backend_named
from torchmatrix.plan.models import find_model
from torchmatrix.plan.selectors import Expected, Selector, ToleranceOverride
from torchmatrix.plan.values import (
    AsOfValue,
    BackendName,
    Many,
    Mapped,
    Pins,
    PythonSpec,
    Some,
    Spec,
    Strict,
    Target,
)


def _model_path(value: Any, info: ValidationInfo) -> Path:
    if not isinstance(value, str):
        raise ValueError("Expected a zoo name or the path of a model file.")
    return find_model(value, _folder(info))


def _existing_pattern(pattern: str, info: ValidationInfo) -> str:
    """A typo here would quietly let stale results through."""
    absolute = str(Path(glob.escape(str(_folder(info).absolute())), pattern))
    if not glob.glob(absolute, recursive=True):  # noqa: PTH207  # the pattern is absolute
        raise ValueError(f"`{pattern}` matches no file. Paths are relative to this file's folder.")
    return absolute


def _folder(info: ValidationInfo) -> Path:
    return info.context["folder"] if info.context else Path.cwd()


class _Entry(Strict):
    """Written as a plain value, or as keys of which that value is the main one."""

    MAIN_KEY: ClassVar[str]

    @model_validator(mode="before")
    @classmethod
    def _from_plain_value(cls, value: Any) -> Any:
        return {cls.MAIN_KEY: value} if isinstance(value, str) else value


class TorchEntry(_Entry):
    MAIN_KEY = "version"
    version: Spec
    pins: Pins = {}


class BackendEntry(_Entry):
    MAIN_KEY = "name"
    model_config = ConfigDict(extra="allow")
    name: BackendName

    @property
    def options(self) -> dict[str, Any]:
        return backend_named(self.name).checked_options(self.model_extra or {})

    @model_validator(mode="after")
    def _has_valid_options(self) -> Self:
        _ = self.options
        return self


class ModelEntry(_Entry):
    MAIN_KEY = "file"
    file: Annotated[Path, PlainValidator(_model_path)]
    depends_on: Many[Annotated[str, AfterValidator(_existing_pattern)]] = []


class Settings(Strict):
    """An empty list of torch versions, back ends or models stands for the default."""

    torch: Some[TorchEntry] = []
    torchvision: Many[Spec] = []
    python: Many[PythonSpec] = []
    backends: Some[BackendEntry] = []
    pins: Pins = {}
    models: Some[ModelEntry] = []
    targets: Some[Target] = ["cpu"]
    exclude: Many[Selector] = []
    expected: Many[Expected] = []
    require: Many[Selector] = []
    tolerances: Many[ToleranceOverride] = []
    as_of: AsOfValue = "era"
    timeout: PositiveFloat = 600
    memory_gb: PositiveFloat | None = None
    threads: PositiveInt = 1
    latency_seconds: PositiveFloat = 1.5
    jobs: PositiveInt | None = None


class Config(Settings):
    profiles: Mapped[Settings] = {}
