"""What a run does once its cells are done: retries new failures, and compares with the baseline and for speed."""

import dataclasses
from collections.abc import Iterator

from torchmatrix.analysis.baseline import Asked, Comparison, no_longer_failing
from torchmatrix.analysis.changes import edited_files, judged_neighbours, worst_first
from torchmatrix.analysis.slowdowns import Suspect, comparable, nominate, speed_changes
from torchmatrix.diagnosis.lab import Lab, as_evidence
from torchmatrix.diagnosis.speed import Pair, confirm
from torchmatrix.plan.cells import Cell
from torchmatrix.plan.config import Slowdowns
from torchmatrix.plan.planner import Plan
from torchmatrix.plan.variants import Variants
from torchmatrix.records import BASELINE, NO_VERDICT, CellResult, Results
from torchmatrix.report.wording import counted


def suspects_among_neighbours(results: Results, comparison: Comparison | None, limits: Slowdowns) -> Iterator[Suspect]:
    for before, after, axis in judged_neighbours(results.cells):
        if not after.context and not (comparison and comparison.settled(before, after)):
            yield from nominate(before, after, axis, limits)


def compare(results: Results, comparison: Comparison | None) -> None:
    if comparison:
        there = {(change.before, change.after) for change in results.changes if change.kind == "slower"}
        neighbours = (pair for pair in judged_neighbours(results.cells) if (pair[0].id, pair[1].id) not in there)
        results.changes += comparison.accepted_slowdowns(neighbours)
        comparison.apply(results)


class Watch:
    def __init__(self, lab: Lab, plan: Plan, baseline: Results | None) -> None:
        self._lab, self._plan = lab, plan
        self._cells = {cell.id: cell for cell in plan.cells}
        self._variants = Variants(lab.tools, plan.settings.as_of)
        self._suspects: list[Suspect] = []
        asked = (
            Asked(cell.id, cell.line, plan.machine, cell.environment, cell.requested, cell.axes)
            for cell in (*plan.cells, *plan.elsewhere)
            if not cell.context
        )
        self._comparison = Comparison(baseline, asked) if baseline else None

    def retry_new_failures(self) -> None:
        runner, comparison = self._lab.runner, self._comparison
        for cell, first in list(runner.results.items()):
            if comparison and first.failed and not (first.context or first.expected or comparison.is_known(first)):
                self._retry(cell, first)

    def _retry(self, cell: Cell, first: CellResult) -> None:
        runner = self._lab.runner
        (second,) = runner.run([dataclasses.replace(cell, purpose="again")], fresh=True)
        if second.status in NO_VERDICT or second.signature == first.signature:
            return
        kept = second.model_copy(update={"id": first.id, "flaky": True})
        kept.other_attempt = as_evidence("the first attempt", first, True)
        runner.results[cell] = kept
        runner.forget(cell)  # or tomorrow would take one of the two for certain

    def check_speed(self, results: Results, *, fresh: bool) -> None:
        limits = self._plan.settings.slowdowns
        if limits.budget:
            self._suspects = [
                *self._against_baseline(results),
                *suspects_among_neighbours(results, self._comparison, limits),
            ]
            share = len(self._plan.cells) / max(len(self._plan.cells) + len(self._plan.elsewhere), 1)
            confirm(self._lab, self._suspects, self._cells_of, share=share, fresh=fresh)

    def conclude(self, results: Results) -> None:
        results.speed_checks = [suspect.check for suspect in self._suspects]
        results.changes = worst_first([*results.changes, *speed_changes(self._suspects)])
        compare(results, self._comparison)
        if not self._plan.elsewhere and not results.interrupted:
            results.no_longer_failing = no_longer_failing(results.cells)

    def cell_behind(self, result: CellResult, today: CellResult) -> Cell:
        """`result` is of this run, or the baseline's counterpart of `today`."""
        return self._cells.get(result.id) or self._variants.as_it_was(self._cells[today.id], result)

    def _cells_of(self, suspect: Suspect) -> Pair:
        return self.cell_behind(suspect.before, suspect.after), self._cells[suspect.after.id]

    def _against_baseline(self, results: Results) -> Iterator[Suspect]:
        apart = edited = 0
        for cell in results.cells:
            old = self._comparison.counterparts.get(cell.id) if self._comparison else None
            # Timing one environment against itself could only raise a false alarm.
            if old and (old.packages, old.python_version) != (cell.packages, cell.python_version):
                apart += bool(old.latency_ms and cell.latency_ms and not comparable(old, cell))
                yield from nominate(old, cell, BASELINE, self._plan.settings.slowdowns)
            elif old and old.latency_ms and cell.latency_ms:
                edited += bool(edited_files(old, cell))
        for count, why in ((apart, "hardware or route differ"), (edited, "only the model has changed")):
            if count:
                results.notes.append(
                    f"The speed of {counted(count, 'cell')} was not compared with the baseline: {why}."
                )
