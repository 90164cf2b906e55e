"""Past runs: one small file each, written once, so that folders of them merge without conflict."""

import contextlib
from datetime import datetime, timedelta
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import AwareDatetime, BaseModel

from torchmatrix.core.errors import UsageError
from torchmatrix.core.files import digest, remove_torn_writes, write_atomically
from torchmatrix.core.packages import is_runtime_axis
from torchmatrix.records.cell import CellResult
from torchmatrix.records.outcome import Status
from torchmatrix.records.results import Results
from torchmatrix.records.stored import read_record

MOST_FILES = 5000
_STAMP = "%Y%m%dT%H%M%SZ"


class Sighting(NamedTuple):
    """A cell in one run. Stored as a list, in this order."""

    identity: str
    id: str
    status: Status
    signature: str | None
    stack: str  # a key of `stacks`
    median_ms: float | None  # null if it was not timed in that run
    hardware: str
    flaky: bool
    replaces: str | None  # the identity that it had before a pin was edited
    model: str | None = None  # a digest of the model's files
    accuracy: float | None = None
    artifact_bytes: int | None = None
    peak_memory_mb: float | None = None
    max_abs_error: float | None = None  # this and the next are kept for a mismatch
    wrong_outputs: int | None = None


class PastRun(BaseModel):
    format: Literal[1] = 1
    id: str
    started: AwareDatetime
    stacks: dict[str, dict[str, str]]  # packages, Python and route
    cells: list[Sighting]

    @staticmethod
    def of(results: Results) -> "PastRun":
        run = PastRun(id=results.id, started=results.started, stacks={}, cells=[])
        for cell in results.cells:
            if not cell.context:
                facts = {**cell.packages, "python": cell.python_version, "route": cell.route}
                facts |= {name: version for name, version in cell.axes.items() if is_runtime_axis(name)}
                stack = {name: version for name, version in facts.items() if version}
                run.stacks[key := digest(stack)[:8]] = stack
                run.cells.append(_sighting(cell, key))
        return run


def _sighting(cell: CellResult, stack: str) -> Sighting:
    median = float(f"{cell.latency_ms.median:.4g}") if cell.latency_ms and not cell.cached else None
    replaces = cell.baseline if cell.baseline != cell.identity else None
    model = digest(cell.model_files)[:8] if cell.model_files else None
    return Sighting(
        cell.identity,
        cell.id,
        cell.status,
        cell.signature,
        stack,
        median,
        cell.hardware,
        cell.flaky,
        replaces,
        model,
        cell.accuracy.value if cell.accuracy else None,
        cell.artifact_bytes,
        cell.peak_memory_mb,
        cell.max_abs_error if cell.status == "mismatch" else None,
        len(cell.wrong_outputs) if cell.status == "mismatch" else None,
    )


class History:
    def __init__(self, folder: Path, days: int) -> None:
        self._folder = folder / "runs"
        self._days = days

    def check_writable(self) -> None:
        try:
            write_atomically(self._folder / ".probe", "")
            (self._folder / ".probe").unlink(missing_ok=True)
        except OSError as error:
            raise UsageError(
                f"Cannot keep the history in {self._folder.parent}: {error.strerror}. "
                "Name another folder with --history, or use --no-history."
            ) from None

    def keep(self, results: Results) -> None:
        """Keeping a run twice changes nothing."""
        if results.cells:
            name = f"{results.started.strftime(_STAMP)}-{digest(results.id)[:12]}.json"
            write_atomically(self._folder / name, PastRun.of(results).model_dump_json() + "\n", durable=True)

    def read(self) -> tuple[list[PastRun], list[str]]:
        """Oldest first; and why some files were left out."""
        runs, problems = [], []
        for _, path in self._files():
            try:
                runs.append(read_record(PastRun, path, "It was left out; you can remove it."))
            except UsageError as problem:
                if path.exists():  # or else another run has just pruned it
                    problems.append(str(problem))
        return sorted(runs, key=lambda run: run.started), problems

    def prune(self, now: datetime) -> None:
        """The baseline is never dropped."""
        remove_torn_writes(self._folder)
        files, oldest = self._files(), now.replace(tzinfo=None) - timedelta(days=self._days)
        for place, (started, path) in enumerate(files):
            if started < oldest or place < len(files) - MOST_FILES:
                path.unlink(missing_ok=True)

    def _files(self) -> list[tuple[datetime, Path]]:
        """Only those that we named."""
        files = []
        for path in self._folder.glob(f"[0-9]*-{'[0-9a-f]' * 12}.json"):
            with contextlib.suppress(ValueError):
                files.append((datetime.strptime(path.name.partition("-")[0], _STAMP), path))
        return sorted(files)
