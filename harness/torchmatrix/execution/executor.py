"""What a workflow needs from whatever runs its cells."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from torchmatrix.compare.slowdowns import Suspect
from torchmatrix.config.matrix import Matrix
from torchmatrix.config.selection import Selection
from torchmatrix.environments.toolbox import Toolbox
from torchmatrix.execution.progress import Progress
from torchmatrix.plan.cells import Cell
from torchmatrix.records.cell import CellResult

AfterFailure = Mapping[Cell, Sequence[Cell]]


@dataclass(frozen=True)
class Setup:
    """What an executor is made from."""

    matrix: Matrix
    selection: Selection  # its `out` gets the logs
    tools: Toolbox
    progress: Progress
    scratch: Path  # a folder that lasts as long as the executor
    scheduler: str | None = None  # the address of a Dask scheduler


class Executor(Protocol):
    """Runs cells. A run makes one before it plans, and calls it from one thread."""

    results: dict[Cell, CellResult]  # every cell that has finished, also after Ctrl-C

    def __init__(self, setup: Setup) -> None: ...

    def run(
        self, cells: Sequence[Cell], *, fresh: bool = False, after_failure: AfterFailure | None = None
    ) -> list[CellResult]:
        """One result for each cell, in order. With `fresh`, none comes from the cache.

        Trouble with a cell becomes its status, and does not raise. Once a cell has failed, the executor may start
        those that `after_failure` lists for it; they appear only in `results`.
        """

    def retry(self, cells: Sequence[Cell]) -> Iterator[tuple[Cell, CellResult]]:
        """Runs each of these finished cells again, with no other beside it, and yields it as it ends.

        Their entries in `results` and in the cache stay as they are.
        """

    def forget(self, cell: Cell) -> None:
        """Drops a cell's cached result. Called when it has ended in two different ways."""

    def confirm_speed(
        self, suspects: Sequence[Suspect], cells: Mapping[str, Cell], *, share: float = 1, fresh: bool = False
    ) -> None:
        """Times both sides of each suspect again, and fills in its check.

        `cells` are by id; a side that is not among them is the baseline's. `share` is the part of the matrix that
        this run holds, since all parts together may raise a false alarm only so often.
        """

    def machine_for(self, cell: Cell) -> str:
        """The name of the machine that runs a cell, or would. The baseline is matched by it."""

    def describe_machines(self) -> dict[str, str]:
        """The value of `machine` in results.json."""

    def notes(self) -> list[str]:
        """What the user should know about the cells so far, such as why one is not cached."""

    def close(self) -> None:
        """Ends every process that the executor started."""
