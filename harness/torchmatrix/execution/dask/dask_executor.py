"""Runs cells on the workers of a Dask cluster, one task for each environment."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from torchmatrix.compare.slowdowns import Suspect
from torchmatrix.config.selection import Selection
from torchmatrix.core.credentials import without_secrets
from torchmatrix.core.errors import HarnessError
from torchmatrix.core.grouping import grouped
from torchmatrix.core.machine import describe_machine, describe_together
from torchmatrix.execution.cell_results import result_of, save_log
from torchmatrix.execution.dask.cluster import Task, connect
from torchmatrix.execution.dask.orders import Action, Order, Reply
from torchmatrix.execution.dask.project_archive import LeftBehind, choose_files, pack
from torchmatrix.execution.dask.task import Project, code_here
from torchmatrix.execution.executor import AfterFailure, Setup
from torchmatrix.judge import status
from torchmatrix.plan.cells import Cell
from torchmatrix.plan.planner import Plan
from torchmatrix.plan.saved_plan import SavedPlan
from torchmatrix.plan.shards import environment_numbers
from torchmatrix.plan.work import RETRY
from torchmatrix.records.cell import CellResult


class DaskExecutor:
    """An Executor of whole cells only. The experiments of a diagnosis need one machine."""

    def __init__(self, setup: Setup) -> None:
        assert setup.scheduler is not None
        self.results: dict[Cell, CellResult] = {}
        self._setup = setup
        self._saved_plan = SavedPlan.read(setup.selection.plan) if setup.selection.plan else None
        self._worker_of: dict[str, str | None] = {}  # by cell id: the one that has its environment and cached result
        self._machines: list[dict[str, str]] = []
        self._notes: dict[str, None] = {}
        sent, kept = choose_files(setup.matrix, setup.selection)
        self._left_behind = LeftBehind(sent, kept)
        project = Project(code_here(), pack(sent), str(Path.cwd()), _for_workers(setup.selection))
        with contextlib.ExitStack() as held:
            self._cluster = connect(setup.scheduler, project, held)
            self._held = held.pop_all()

    def close(self) -> None:
        self._held.close()

    def run(
        self, cells: Sequence[Cell], *, fresh: bool = False, after_failure: AfterFailure | None = None
    ) -> list[CellResult]:
        assert not any(cell.is_trial for cell in cells)
        self._setup.progress.add(cells)
        for cell, reply in self._by_environment(cells, Action(method="run", fresh=fresh)):
            self.results[cell] = self._result_in(reply, cell, cell)
            self._setup.progress.finished(cell, self.results[cell])
        return [self.results[cell] for cell in cells]

    def retry(self, cells: Sequence[Cell]) -> Iterator[tuple[Cell, CellResult]]:
        for cell, reply in self._by_environment(cells, Action(method="retry")):
            retried = cell.for_work(RETRY)
            result = self._result_in(reply, cell, retried)
            self._setup.progress.finished(retried, result)
            yield cell, result

    def forget(self, cell: Cell) -> None:
        list(self._replies([self._task([cell], Action(method="forget"))]))

    def confirm_speed(
        self, suspects: Sequence[Suspect], cells: Mapping[str, Cell], *, share: float = 1, fresh: bool = False
    ) -> None:
        """Times both sides on the worker that ran the newer one."""
        groups: dict[object, list[Suspect]] = {}
        for suspect in suspects:
            newer = cells[suspect.after.id]
            groups.setdefault((self._worker_of.get(newer.id), self._cluster.resource_for(newer)), []).append(suspect)
        tasks = {}
        for group in groups.values():
            names = dict.fromkeys(side.id for suspect in group for side in (suspect.after, suspect.before))
            action = Action(
                method="confirm_speed", suspects=group, share=share * len(group) / len(suspects), fresh=fresh
            )
            tasks[self._task([cells[name] for name in names if name in cells], action)] = group
        if tasks:
            self._setup.progress.announce("Timing the cells that differ in speed again, each pair on one worker")
        try:
            for task, reply in self._replies(list(tasks)):
                _take_checks(tasks.pop(task), reply)
        finally:
            for group in tasks.values():
                for suspect in group:
                    suspect.check.reason = "the run was interrupted"

    def machine_for(self, cell: Cell) -> str:
        if cell in self.results:
            return self.results[cell].machine
        named = (self._setup.selection.machine or "").strip()
        return named or self._cluster.platform_for(self._cluster.resource_for(cell))

    def describe_machines(self) -> dict[str, str]:
        return describe_together(self._machines or [describe_machine()])

    def notes(self) -> list[str]:
        return list(self._notes)

    def _by_environment(self, cells: Sequence[Cell], action: Action) -> Iterator[tuple[Cell, Reply | HarnessError]]:
        """One task for each environment and kind of worker. Yields each cell as its task ends."""
        saved = self._saved_plan
        numbers = {cell.id: cell.environment for cell in saved.cells} if saved else environment_numbers(cells)
        groups = grouped(((numbers[cell.id], self._cluster.resource_for(cell)), cell) for cell in cells)
        tasks = {self._task(group, action): group for group in groups.values()}
        for task, reply in self._replies(list(tasks)):
            yield from ((cell, reply) for cell in tasks[task])

    def _task(self, cells: Sequence[Cell], action: Action) -> Task:
        """A task for the worker that ran the first of these cells, if one did."""
        matrix = self._setup.matrix
        plan = self._saved_plan or SavedPlan.of(Plan.of(matrix, list(cells), []), matrix)
        order = Order(plan=plan, cells=[cell.id for cell in cells], action=action)
        return Task(order, self._cluster.resource_for(cells[0]), self._worker_of.get(cells[0].id))

    def _replies(self, tasks: Sequence[Task]) -> Iterator[tuple[Task, Reply | HarnessError]]:
        if not tasks:
            return
        for task, reply in self._cluster.run(tasks):
            if isinstance(reply, Reply):
                self._machines.append(reply.machine)
                self._notes |= dict.fromkeys(reply.notes)
                for name in reply.results:
                    self._worker_of.setdefault(name, reply.worker)
            yield task, reply

    def _result_in(self, reply: Reply | HarnessError, planned: Cell, cell: Cell) -> CellResult:
        """The reply's result for `cell`, which is the planned one or its retry."""
        if isinstance(reply, Reply) and planned.id not in reply.results:
            reply = HarnessError("The worker read the matrix differently, and did not find this cell in it.")
        if isinstance(reply, HarnessError):
            matrix = dataclasses.replace(self._setup.matrix, machine=self.machine_for(planned))
            return self._left_behind.checked(result_of(cell, status.of_problem(reply, None), matrix), ())
        result = reply.results[planned.id]
        result.log = save_log(reply.logs.get(planned.id, ""), self._setup.selection.out, cell)
        return self._left_behind.checked(result, reply.reads.get(planned.id, ()))


def _take_checks(suspects: Sequence[Suspect], reply: Reply | HarnessError) -> None:
    if isinstance(reply, HarnessError):
        for suspect in suspects:
            suspect.check.reason = without_secrets(str(reply)).rstrip(".")
        return
    for suspect, timed in zip(suspects, reply.suspects, strict=True):
        suspect.take_check(timed.check)
        suspect.before.flaky |= timed.before.flaky
        suspect.after.flaky |= timed.after.flaky


def _for_workers(selection: Selection) -> Selection:
    """The flags for a worker, whose ~ is another folder, and which keeps no history."""
    return dataclasses.replace(
        selection,
        model=list(map(os.path.expanduser, selection.model)),
        samples=list(map(os.path.expanduser, selection.samples)),
        backend=list(map(os.path.expanduser, selection.backend)),
        plan=None,
        baseline=None,
        history=None,
        no_history=True,
    )
