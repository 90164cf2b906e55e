"""results.json. Its keys are a public contract: add to them, never change them."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from torchmatrix.errors import Dropped, Unavailable

Status = Literal["pass", "converted", "unverified", "mismatch", "fail", "crash", "timeout", "unavailable", "error"]
Stage = Literal["install", "import", "load", "reference", "export", "convert", "run", "compare"]
ChangeKind = Literal["broke", "changed", "fixed"]
Topic = Literal["Cause", "Where", "Way out", "Advice", "Repro", "Not done"]
UpgradeVerdict = Literal["safe", "unsafe", "unknown"]
Differences = dict[str, tuple[str | None, str | None]]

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
    eager_median: float | None  # null where eager torch did not run on the same hardware
    ratio_to_eager: float | None


class Layer(BaseModel):
    name: str
    kind: str  # its class
    called_at: str | None
    form: str  # equal for layers that differ in their weights at most
    files: list[str]


class Recipe(BaseModel):
    """A model and its inputs, as Python expressions."""

    form: str
    constructor: str | None
    arguments: str
    imports: list[str]
    samples: list[list[str]]  # at the example's size, and at the second size if there is one


class Clues(BaseModel):
    """What a probed cell tells a diagnosis. Not part of results.json."""

    layers: list[Layer] = []
    files: list[str] | None = None  # whose code the forward pass runs
    built_by: list[str] = []  # the packages whose code runs while the model is loaded
    op_packages: list[str] | None = None  # whose compiled ops it calls
    raised_in: list[str] = []  # the installed packages in the traceback, innermost first
    source: str | None = None
    source_from: str | None = None
    local_modules: dict[str, str] = {}
    recipe: Recipe | None = None
    steps: list[str] = []  # the back end's calls, as Python


class Outcome(BaseModel):
    """What running a cell showed. This is the part that is cached."""

    status: Status
    stage: Stage | None = None
    message: str | None = None
    signature: str | None = None
    route: str | None = None
    execution: Literal["native", "emulated", "evaluated"] | None = None
    ran_on: dict[str, str] = {}
    runtime_packages: dict[str, str] = {}  # those on another target
    max_abs_error: float | None = None
    wrong_outputs: list[str] = []
    tolerances: dict[str, dict[str, float]] = {}
    latency_ms: Latency | None = None
    findings: list[Finding] = []
    seconds: float = 0
    bad_model_file: bool = False
    unknown_name: bool = False
    transient: bool = False  # trouble that may pass kept it from a full answer
    clues: Clues = Clues()

    @staticmethod
    def of_problem(problem: Exception, stage: Stage | None) -> "Outcome":
        status: Status = "unavailable" if isinstance(problem, Unavailable) else "error"
        return Outcome(status=status, stage=stage, message=str(problem), transient=isinstance(problem, Dropped))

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
    clues: Clues = Field(default=Clues(), exclude=True)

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
    packages: Differences


class Trial(BaseModel):
    """One run that a diagnosis or a bisection rests on."""

    what: str
    shows: bool | None  # the failure that is followed; null if this run cannot tell
    status: Status
    stage: Stage | None = None
    message: str | None = None
    python: str | None = None
    packages: dict[str, str] = {}
    log: str | None = None
    cached: bool = False


class Statement(BaseModel):
    topic: Topic
    text: str


class WayOut(BaseModel):
    package: str
    version: str
    moved: Differences  # what else had to
    status: Status  # of the whole model there
    message: str | None


class Diagnosis(BaseModel):
    cell: str
    cells: list[str]  # all with this failure
    other_side: str | None  # the cell across the change, if there is one
    kind: ChangeKind | Literal["fails", "shifted"]
    subject: str
    message: str
    flaky: bool = False
    blame: str | None = None
    confirmed: bool = False
    module: str | None = None
    layer: str | None = None
    source: str | None = None
    broke_in: dict[str, str] = {}
    fixed_in: dict[str, str] = {}
    ways_out: list[WayOut] = []
    repro: str | None = None
    bug_report: str | None = None
    repro_data: str | None = None
    statements: list[Statement] = []
    evidence: list[Trial] = []


class Bisection(BaseModel):
    package: str
    subject: str
    before: str | None = None
    after: str | None = None
    kind: ChangeKind | None = None
    message: str | None = None
    confirmed: bool = False
    flaky: bool = False
    hidden: dict[str, str] = {}  # releases between the two, and why each gave no answer
    moved: Differences = {}
    summary: str = ""
    evidence: list[Trial] = []


class EagerComparison(BaseModel):
    model: str
    outcome: Literal["same", "shifted", "unknown"]
    message: str
    max_abs_error: float | None = None
    evidence: list[Trial] = []


class Upgrade(BaseModel):
    title: str
    pairs: list[tuple[str, str]]  # cell ids
    moved: dict[str, list[str]] = {}  # what else had to, and to which versions
    eager_outputs: list[EagerComparison] = []
    reasons: list[str] = []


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
    verdict: UpgradeVerdict | None = None
    upgrade: Upgrade | None = None
    bisections: list[Bisection] = []
    diagnoses: list[Diagnosis] = []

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
        if self.verdict:
            return {"safe": 0, "unsafe": 1, "unknown": 3}[self.verdict]
        if self.bisections:
            found = [bisection for bisection in self.bisections if bisection.after or bisection.flaky]
            return 0 if found and all(bisection.confirmed for bisection in found) else 3
        if any(cell.unexpected for cell in selected):
            return 1
        if any(cell.status == "error" for cell in selected) or all(c.status in NO_VERDICT for c in selected):
            return 3
        return 0
