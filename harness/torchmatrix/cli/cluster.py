"""`torchmatrix run --scheduler`."""

import dataclasses
import io
import os
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from torchmatrix.analysis.baseline import Comparison, comparison_of
from torchmatrix.analysis.changes import worst_first
from torchmatrix.cli.run import open_archive
from torchmatrix.cli.session import Session
from torchmatrix.cluster.client import Cluster, Task, connected
from torchmatrix.cluster.parcel import left_behind, pack_project
from torchmatrix.cluster.task import Shipment, code_here
from torchmatrix.errors import HarnessError, UsageError
from torchmatrix.execution.runner import Runner
from torchmatrix.nightly.merge import merge
from torchmatrix.nightly.trends import add_history
from torchmatrix.nightly.watch import compare, suspects_among_neighbours
from torchmatrix.plan.cells import Cell
from torchmatrix.plan.matrix import select_matrix
from torchmatrix.plan.parts import plan_part
from torchmatrix.plan.planner import Plan
from torchmatrix.plan.saved import SavedPlan
from torchmatrix.plan.selection import Selection
from torchmatrix.records import BASELINE, Outcome, Results
from torchmatrix.report.files import clear_report, copy_files, read_results


def run_on_cluster(address: str, selection: Selection) -> int:
    if selection.shard is not None:
        raise UsageError("The scheduler splits the work itself. Drop --shard.")
    matrix = select_matrix(selection)
    session, project = Session(matrix.settings, selection.out), pack_project(matrix, selection)
    baseline, history, notes = open_archive(matrix, selection)
    with connected(address) as cluster, session.progress, tempfile.TemporaryDirectory() as scratch:
        plan = plan_part(matrix, selection, session.tools, obtain_pythons=True)
        saved = SavedPlan.read(selection.plan) if selection.plan else SavedPlan.of(plan, matrix)
        shipment = Shipment(
            code_here(),
            project,
            str(Path.cwd()),
            _without_homes(selection),
            saved.model_dump_json(),
            baseline.model_dump_json() if baseline else None,
        )
        clear_report(selection.out)
        run = _ClusterRun(cluster, shipment, session, plan, Path(scratch))
        numbers = {cell.id: cell.environment for cell in saved.cells}
        with session.until_interrupted():
            run.gather(run.tasks((cell, numbers[cell.id]) for cell in plan.cells))
        results = run.merged(selection.out)
        comparison = comparison_of(results, baseline)
        with session.until_interrupted():
            run.time_across_tasks(results, comparison, numbers)
    results.interrupted |= session.interrupted
    results.notes += notes
    compare(results, comparison)
    if history:
        add_history(results, history, [results])
    return session.finish(results)


def _without_homes(selection: Selection) -> Selection:
    """A worker's ~ is another folder."""
    paths = {name: list(map(os.path.expanduser, getattr(selection, name))) for name in ("model", "samples", "backend")}
    return dataclasses.replace(selection, **paths)  # type: ignore[arg-type]


@dataclasses.dataclass
class _ClusterRun:
    cluster: Cluster
    shipment: Shipment
    session: Session
    plan: Plan
    scratch: Path
    parts: dict[Path, Results] = dataclasses.field(default_factory=dict)

    def tasks(self, cells: Iterable[tuple[Cell, object]]) -> list[Task]:
        """One for each group and kind of worker."""
        tasks: dict[object, Task] = {}
        for cell, group in cells:
            resource = self.cluster.resource_for(cell)
            tasks.setdefault((group, resource), Task([], resource)).cells.append(cell)
        return list(tasks.values())

    def gather(self, tasks: Sequence[Task]) -> None:
        self.session.progress.add([cell for cell in self.plan.cells if not cell.context])
        for task, folder, part in self._parts(tasks):
            self.parts[folder], cells = part, {cell.id: cell for cell in task.cells}
            for place, result in enumerate(part.cells):
                if file := left_behind(result):
                    said = f"{file} was not sent to the worker. List it under the model's `depends_on:`."
                    ours = Outcome(status="error", stage=result.stage, message=said)
                    part.cells[place] = result = result.model_copy(
                        update={**dict(ours), "known": False, "expected": None}
                    )
                    part.changes = [change for change in part.changes if change.after != result.id]
                self.session.progress.finished(cells[result.id], result)

    def merged(self, out: Path) -> Results:
        done = {cell.id for part in self.parts.values() for cell in part.cells}
        not_run = [cell.id for cell in self.plan.cells if not cell.context and cell.id not in done]
        frame = self.session.results(self.plan, [], [], not_run)
        results, files = merge(self.parts or {self.scratch: frame})
        copy_files(files, out)
        order = {cell.id: place for place, cell in enumerate(self.plan.cells)}
        results.cells.sort(key=lambda cell: order[cell.id])
        facts = frame.model_dump(include={"id", "started", "seconds", "interrupted", "not_run"})
        results.notes = list(dict.fromkeys([*frame.notes, *results.notes]))
        results.no_longer_failing *= not not_run
        # The workers may be of another platform than this machine, and saw the project under another path.
        machines = dict.fromkeys(cell.machine for cell in results.cells)
        scopes = [scope.model_copy(update={"machine": name}) for scope in frame.scopes for name in machines]
        return results.model_copy(update={**facts, "merged": [], "matrix": frame.matrix, "scopes": scopes})

    def time_across_tasks(self, results: Results, comparison: Comparison | None, numbers: dict[str, int]) -> None:
        """Neighbours mostly ran on different workers. Each pair that differs goes to one worker, to be timed there."""
        cells, limits = {cell.id: cell for cell in self.plan.cells}, self.plan.settings.slowdowns
        suspects = suspects_among_neighbours(results, comparison, limits) if limits.budget else ()
        checks = [one.check for one in suspects if numbers[one.before.id] != numbers[one.after.id]]
        pairs = {(check.before, check.after) for check in checks}
        if not pairs or self.session.interrupted:
            return
        self.session.progress.announce("Timing the neighbours that differ again, each pair on one worker")
        grouped = {(name, tuple(numbers[end] for end in pair)) for pair in pairs for name in pair}
        for _, _, part in self._parts(self.tasks((cells[name], group) for name, group in sorted(grouped))):
            results.speed_checks += [check for check in part.speed_checks if (check.before, check.after) in pairs]
            found = [c for c in part.changes if c.speed and c.axis != BASELINE and (c.before, c.after) in pairs]
            results.changes = worst_first([*results.changes, *found])
            for lost in (cell for cell in part.cells if cell.status == "error"):
                for check in (check for check in checks if check.after == lost.id):
                    results.speed_checks.append(check.model_copy(update={"reason": str(lost.message).rstrip(".")}))

    def _parts(self, tasks: Sequence[Task]) -> Iterator[tuple[Task, Path, Results]]:
        for task, answer in self.cluster.run(self.shipment, tasks):
            folder = Path(tempfile.mkdtemp(dir=self.scratch))
            if isinstance(answer, HarnessError):
                yield task, folder, self._in_error(task, answer)
            else:
                with zipfile.ZipFile(io.BytesIO(answer)) as archive:
                    archive.extractall(folder)
                yield task, folder, read_results(folder)

    def _in_error(self, task: Task, problem: HarnessError) -> Results:
        plan = dataclasses.replace(
            self.plan, machine=self.shipment.selection.machine or self.cluster.platform_for(task)
        )
        runner = Runner(plan, self.session.tools, use_cache=False)
        cells = [runner.result_of(cell, Outcome.of_problem(problem, None)) for cell in task.cells if not cell.context]
        return self.session.results(plan, cells, [], [])
