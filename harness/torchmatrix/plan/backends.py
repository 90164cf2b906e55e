"""The back ends, as their modules describe themselves. The host reads them and imports none."""

import ast
import contextlib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, Literal

from packaging.specifiers import SpecifierSet
from pydantic import BaseModel, ConfigDict

from torchmatrix.errors import suggest

WORKER = Path(__file__).parents[1] / "worker"


class _Requirement(BaseModel):
    package: str
    torch: str = ""  # the torch releases that need it


class Backend(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str
    title: str
    package: str | None = None
    python: str = ""  # which Pythons to choose from, when the user names none
    requirements: list[_Requirement] = []
    options: dict[str, Literal["integer"] | list[str]] = {}
    environment: dict[str, str] = {}
    runs_on_torch: bool = False

    def requirements_for(self, torch: str) -> list[str]:
        needed = [r.package for r in self.requirements if SpecifierSet(r.torch).contains(torch, True)]
        return ["torch", "torchvision", *filter(None, [self.package]), *needed]

    def checked_options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self._checked_option(name, value) for name, value in sorted(options.items())}

    def _checked_option(self, name: str, value: Any) -> Any:
        if name not in self.options:
            hint = suggest(name, self.options) if self.options else "It takes none."
            raise ValueError(f"{self.name} has no option `{name}`. {hint}")
        kind = self.options[name]
        if kind == "integer":
            with contextlib.suppress(ValueError, TypeError):
                return int(value)
            raise ValueError(f"`{name}` must be a whole number, not {value!r}.")
        if value not in kind:
            raise ValueError(f"`{name}` cannot be {value!r}. {suggest(str(value), kind)}")
        return value


@cache
def backends() -> dict[str, Backend]:
    """Those that run on torch itself come first."""
    found = [
        Backend(name=path.stem, **ast.literal_eval(statement.value))
        for path in sorted((WORKER / "backends").glob("*.py"))
        for statement in ast.parse(path.read_bytes()).body
        if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == "BACKEND"
    ]
    return {backend.name: backend for backend in sorted(found, key=lambda b: not b.runs_on_torch)}


def backend_named(name: str) -> Backend:
    if name.lower() not in backends():
        raise ValueError(f"There is no back end `{name}`. {suggest(name, backends())}")
    return backends()[name.lower()]
