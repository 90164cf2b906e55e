"""Entries under exclude, expected, require and tolerances, which each pick out some cells."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any, Literal, Self

from pydantic import NonNegativeFloat, model_validator

from torchmatrix.analysis.fault import mentions
from torchmatrix.config.backends import Backend
from torchmatrix.config.values import BackendName, Mapped, Pins, PythonSpec, Runtimes, Some, Spec, Strict
from torchmatrix.core.packages import runtime_axis
from torchmatrix.core.records import Outcome, Stage
from torchmatrix.core.versions import VersionSpec


class Selector(Strict):
    model: Some[str] = []
    backend: Some[BackendName] = []
    options: Mapped[Any] = {}
    target: Some[str] = []
    torch: Some[Spec] = []
    torchvision: Some[Spec] = []
    python: Some[PythonSpec] = []
    pins: Pins = {}
    runtimes: Runtimes = {}

    @property
    def versions(self) -> dict[str, list[VersionSpec]]:
        wanted = {"torch": self.torch, "torchvision": self.torchvision, "python": self.python, **self.pins}
        wanted |= {runtime_axis(name): specs for name, specs in self.runtimes.items()}
        return {name: specs for name, specs in wanted.items() if specs}

    def selects_line(self, model: str, backend: Backend, options: Mapping[str, object], target: str) -> bool:
        """Versions aside."""
        return (
            (not self.model or any(model == pattern or fnmatchcase(model, pattern) for pattern in self.model))
            and (not self.backend or backend.name in self.backend)
            and all(
                name in options and options[name] == backend.parsed(name, text) for name, text in self.options.items()
            )
            and (not self.target or target in self.target)
        )


class Expected(Selector):
    message: str = ""
    status: Literal["mismatch", "fail", "crash", "timeout"] | None = None
    stage: Stage | None = None
    reason: str = "listed under expected"

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        selects = self.model or self.backend or self.options or self.target or self.versions
        if not (selects or self.message.strip() or self.status or self.stage):
            raise ValueError(
                "This entry would excuse every failure. Name a `model`, `backend` or `message` in it. "
                "If it belongs to the entry above, remove its dash."
            )
        return self

    def describes(self, outcome: Outcome) -> bool:
        return (
            mentions(outcome, self.message)
            and self.status in (None, outcome.status)
            and self.stage in (None, outcome.stage)
        )

    def tried_by(self, outcome: Outcome) -> bool:
        """A cell that only converts says nothing of a failure that comes later."""
        return outcome.status != "converted" or (self.status != "mismatch" and self.stage not in ("run", "compare"))


class ToleranceOverride(Selector):
    output: Some[str] = []
    atol: NonNegativeFloat | None = None
    rtol: NonNegativeFloat | None = None

    @model_validator(mode="after")
    def _sets_something(self) -> Self:
        if self.atol is None and self.rtol is None:
            raise ValueError("Give `atol`, `rtol` or both.")
        return self
