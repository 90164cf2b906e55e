"""How a workflow ends. The command line prints it, and the Python API returns it."""

from dataclasses import dataclass
from pathlib import Path

from torchmatrix.core.errors import HarnessError
from torchmatrix.records.results import Results


@dataclass(frozen=True)
class Ending:
    results: Results
    out: Path
    exit_code: int
    write_error: HarnessError | None = None  # to raise once the results are shown: the report is not in `out`
