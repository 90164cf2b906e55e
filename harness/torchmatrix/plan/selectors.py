"""Entries under exclude, expected, require and tolerances, which each pick out some cells."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Literal, Self

from packaging.version import Version
from pydantic import NonNegativeFloat, model_validator

from torchmatrix.plan.values import BackendName, Mapped, Pins, PythonSpec, Some, Spec, Strict, Target
from torchmatrix.records import Outcome, Stage


class Selector(Strict):
    model: Some[str] = []
    backend: Some[BackendName] = []
    options: Mapped[str] = {}
    target: Some[Target] = []
    torch: Some[Spec] = []
    torchvision: Some[Spec] = []
    python: Some[PythonSpec] = []
    pins: Pins = {}

    def selects(
        self,
        model: str,
        backend: str,
        options: Mapping[str, object],
        target: str,
        versions: Mapping[str, str],
        newest: frozenset[str],
    ) -> bool:
        """`newest` names the packages that were asked for as `latest`."""
        wanted = {"torch": self.torch, "torchvision": self.torchvision, "python": self.python, **self.pins}

        def has(name: str, spec: Spec) -> bool:
            if spec.text == "latest":
                return name in newest
            return name in versions and spec.matches(Version(versions[name]))

        return (
            (not self.model or any(model == p or fnmatchcase(model, p) for p in self.model))
            and (not self.backend or backend in self.backend)
            and all(str(options.get(name)) == value for name, value in self.options.items())
            and (not self.target or target in self.target)
            and all(any(has(name, spec) for spec in specs) for name, specs in wanted.items() if specs)
        )


class Expected(Selector):
    message: str = ""
    status: Literal["mismatch", "fail", "crash", "timeout"] | None = None
    stage: Stage | None = None
    reason: str = "listed under expected"

    def describes(self, outcome: Outcome) -> bool:
        return (
            outcome.failed
            and " ".join(self.message.split()) in " ".join((outcome.message or "").split())
            and self.status in (None, outcome.status)
            and self.stage in (None, outcome.stage)
        )


class ToleranceOverride(Selector):
    atol: NonNegativeFloat | None = None
    rtol: NonNegativeFloat | None = None

    @model_validator(mode="after")
    def _sets_something(self) -> Self:
        if self.atol is None and self.rtol is None:
            raise ValueError("Give `atol`, `rtol` or both.")
        return self
