"""results.json. Its keys are a public contract: add to them, never change them."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel

Status = Literal["pass", "converted", "unverified", "mismatch", "fail", "crash", "timeout", "unavailable", "error"]
Stage = Literal["install", "import", "load", "reference", "export", "convert", "run", "compare"]
ChangeKind = Literal["broke", "changed", "fixed"]

FAILURES: tuple[Status, ...] = ("mismatch", "fail", "crash", "timeout")
NO_VERDICT: tuple[Status, ...] = ("unavailable", "error")


def line_of(model: str, backend: str, options: dict[str, Any], target: str) -> tuple[str, ...]:
    """What cells have in common if they differ only in versions."""
    return model, backend, str(options), target


class Finding(BaseModel):
    kind: str
    source: str | None
    message: str
    remedy: str


class Latency(BaseModel):
    median: float
    p95: float
    first_call: float
    calls: int
    eager_median: float
    ratio_to_eager: float


class Outcome(BaseModel):
    """What running a cell showed. This is the part that is cached."""

    status: Status
    stage: Stage | None = None
    message: str | None = None
    signature: str | None = None
    route: str | None = None
    execution: Literal["native"] | None = None
    max_abs_error: float | None = None
    tolerances: dict[str, dict[str, float]] = {}
    latency_ms: Latency | None = None
    findings: list[Finding] = []
    seconds: float = 0
    bad_model_file: bool = False
    unknown_name: bool = False

    @property
    def failed(self) -> bool:
        return self.status in FAILURES


class CellResult(Outcome):
    id: str
    model: str
    backend: str
    backend_title: str
    options: dict[str, Any]
    target: str
    environment: str | None = None  # the name of an existing one
    python: str | None
    python_version: str | None
    packages: dict[str, str]
    requested: dict[str, str]
    axes: dict[str, str]
    as_of: str | None
    notes: list[str]
    rerun: str
    log: str | None = None
    expected: str | None = None
    required: bool = False
    cached: bool = False
    context: bool = False

    @property
    def line(self) -> tuple[str, ...]:
        return line_of(self.model, self.backend, self.options, self.target)

    @property
    def unexpected(self) -> bool:
        """Whether this cell makes the run fail."""
        if self.context:
            return False
        return (self.failed and self.expected is None) or (self.required and self.status != "pass")


class Change(BaseModel):
    kind: ChangeKind
    before: str
    after: str
    axis: str
    packages: dict[str, tuple[str | None, str | None]]


class Results(BaseModel):
    format: Literal[1] = 1
    torchmatrix: str
    started: datetime
    seconds: float
    machine: dict[str, str]
    threads: int
    interrupted: bool
    not_run: list[str]
    notes: list[str]
    cells: list[CellResult]
    changes: list[Change]
    verdict: None = None
    bisections: list[dict[str, Any]] = []
    diagnoses: list[dict[str, Any]] = []

    @property
    def misused(self) -> list[CellResult]:
        """Cells that show a mistake of the user's: a bad model file, or a name that no selected version knows."""
        selected = [cell for cell in self.cells if not cell.context]
        known = {cell.line for cell in selected if not cell.unknown_name and cell.stage != "install"}
        return [cell for cell in selected if cell.bad_model_file or (cell.unknown_name and cell.line not in known)]

    @property
    def exit_code(self) -> int:
        selected = [cell for cell in self.cells if not cell.context]
        if self.interrupted:
            return 130
        if self.misused:
            return 2
        if any(cell.unexpected for cell in selected):
            return 1
        if any(cell.status == "error" for cell in selected) or all(c.status in NO_VERDICT for c in selected):
            return 3
        return 0
