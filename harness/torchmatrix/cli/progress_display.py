"""Live progress in a terminal; one plain line a cell anywhere else."""

import threading
from collections.abc import Sequence

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn
from rich.table import Column
from rich.text import Text

from torchmatrix.cli.console import STYLES
from torchmatrix.judge.signatures import headline
from torchmatrix.judge.wording import STATUSES, backend_label, latency_label, marks, stack_label, subject, versions_of
from torchmatrix.plan.cells import Cell
from torchmatrix.records.cell import CellResult


class ProgressDisplay:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._live = Progress(
            SpinnerColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)),
            console=console,
            transient=True,
            expand=True,
            refresh_per_second=2,  # rarely, since it goes on while cells are timed
        )
        self._overall = self._live.add_task("Resolving versions", total=None)
        self._running: dict[str, TaskID] = {}
        self._done = self._total = 0
        self._lock = threading.Lock()

    def start(self) -> None:
        if self._console.is_terminal:
            self._live.start()
        else:
            self.announce("Resolving versions")

    def stop(self) -> None:
        if self._console.is_terminal:
            self._live.stop()

    def announce(self, text: str) -> None:
        self._console.print(text, soft_wrap=True)

    def add(self, cells: Sequence[Cell]) -> None:
        self._total += len([cell for cell in cells if not cell.is_trial])
        self._show_count()

    def at_stage(self, cell: Cell, stage: str) -> None:
        name = f"{cell.model.name} on {backend_label(cell.backend.title, cell.options, cell.target.name)}"
        with self._lock:
            if cell.id not in self._running:
                self._running[cell.id] = self._live.add_task("", total=None)
            where = cell.work.description or stack_label(cell.axes, cell.environment)
            self._live.update(self._running[cell.id], description=f"{stage}: {name} ({where})")

    def finished(self, cell: Cell, result: CellResult) -> None:
        with self._lock:
            if not cell.is_trial:
                self._done += 1
            if result.id in self._running:
                self._live.remove_task(self._running.pop(result.id))
            self._show_count()
            stack = versions_of(result) if result.failed else stack_label(result.axes, result.origin)
            where = [cell.work.description] if cell.is_trial else [stack, *marks(result)]
            if result.cached:
                where.append("cached")
            said = headline(result.message or "") if result.status not in ("pass", "converted") else ""
            line = Text.assemble(
                "[trial] " if cell.is_trial else f"[{self._done}/{self._total}] ",
                (f"{STATUSES[result.status][0]} {result.status:<11}", STYLES[result.status]),
                f" {subject(result)} ({', '.join(where)})",
                f": {detail}" if (detail := said or ("" if cell.probe else latency_label(result))) else "",
            )
            self._console.print(line, soft_wrap=True)

    def _show_count(self) -> None:
        description = f"{self._done} of {self._total} cells done" if self._done < self._total else "Working"
        self._live.update(self._overall, description=description)
