"""`torchmatrix upgrade`."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from torchmatrix.compare.changes import changes_between, worst_first
from torchmatrix.compare.slowdowns import Suspect, nominate, speed_changes
from torchmatrix.config.selection import Effort, Selection
from torchmatrix.diagnosis.blame.eager_outputs import compare_eager_outputs
from torchmatrix.diagnosis.trials import Case
from torchmatrix.execution.progress import Progress
from torchmatrix.history.run_folder import clear_report
from torchmatrix.plan.cells import Cell
from torchmatrix.plan.planner import Plan
from torchmatrix.plan.upgrade_pairs import UpgradePlan, forced_moves, plan_upgrade
from torchmatrix.plan.upgrade_sides import parse_sides
from torchmatrix.records.cell import CellResult
from torchmatrix.records.diagnoses import EagerComparison
from torchmatrix.records.results import Results, Upgrade
from torchmatrix.targets.transports import read_matrix
from torchmatrix.workflows.context import Context, open_context
from torchmatrix.workflows.diagnosing import diagnose_cases, open_cases
from torchmatrix.workflows.ending import Ending
from torchmatrix.workflows.second_runs import confirm_measures


def check_upgrade(
    start: Sequence[str], goal: Sequence[str], selection: Selection, progress: Progress, effort: Effort
) -> Ending:
    selection.refuse_nightly_flags("upgrade")
    matrix = read_matrix(selection)
    sides = parse_sides(start, goal, matrix)
    with open_context(matrix, selection, progress) as context:
        planned = plan_upgrade(sides, matrix, context.tools)
        clear_report(context.out)
        both_sides = _BothSides(context, planned.plan, planned.pairs, axis=next(iter(sides.goal.pins), "lock"))
        with context.until_interrupted():
            context.executor.run(planned.plan.cells)
            both_sides.confirm_measures()
            both_sides.compare_eager_outputs()
            both_sides.check_speed(fresh=selection.no_cache)
        results = both_sides.results(planned, forced_moves(planned.pairs, sides))
        if not results.misused:
            both_sides.diagnose(results, effort)
    return context.finish(results)


@dataclass
class _BothSides:
    """It keeps what each step has found, so that Ctrl-C loses none of it."""

    context: Context
    plan: Plan
    pairs: list[tuple[Cell, Cell]]  # before the upgrade, and after it
    axis: str
    eager_outputs: list[EagerComparison] = field(default_factory=list)
    changed_output_cases: list[Case] = field(default_factory=list)
    suspects: list[Suspect] = field(default_factory=list)

    @property
    def cells(self) -> dict[str, Cell]:
        return {cell.id: cell for cell in self.plan.cells}

    def confirm_measures(self) -> None:
        ran = self.context.executor.results
        confirm_measures(self.context.executor, self.cells, [(ran[old], ran[new]) for old, new in self.pairs])

    def compare_eager_outputs(self) -> None:
        self.eager_outputs, self.changed_output_cases = compare_eager_outputs(self.context.trials, self.pairs)

    def check_speed(self, *, fresh: bool) -> None:
        executor, limits = self.context.executor, self.plan.settings.slowdowns
        if limits.budget:
            for before, after in self.pairs:
                self.suspects += nominate(executor.results[before], executor.results[after], self.axis, limits)
            executor.confirm_speed(self.suspects, self.cells, fresh=fresh)

    def results(self, planned: UpgradePlan, moved: dict[str, list[str]]) -> Results:
        ran = self.context.executor.results
        pairs = [(ran[before], ran[after]) for before, after in self.pairs if before in ran and after in ran]
        changes = [*changes_between((*pair, self.axis) for pair in pairs), *speed_changes(self.suspects)]
        cells = [ran[cell] for cell in self.plan.cells if cell in ran]
        not_run = [cell.id for cell in self.plan.cells if cell not in ran]
        results = self.context.results(self.plan, cells, worst_first(changes), not_run)
        results.speed_checks = [suspect.check for suspect in self.suspects]
        ids = [(before.id, after.id) for before, after in pairs]
        results.upgrade = Upgrade(title=planned.title, pairs=ids, moved=moved, eager_outputs=self.eager_outputs)
        results.upgrade.unchanged, results.upgrade.new_models = planned.unchanged, planned.new_models
        results.upgrade.doubts = [*planned.doubts, *_on_unbuilt_packages(pairs)]
        return results

    def diagnose(self, results: Results, effort: Effort) -> None:
        cells = self.cells
        cases = open_cases(self.context, results, lambda side, _: cells[side.id])
        diagnose_cases(self.context, results, [*self.changed_output_cases, *cases], effort)


def _on_unbuilt_packages(pairs: Sequence[tuple[CellResult, CellResult]]) -> list[str]:
    """A model may fall back on other code without such a package, and pass."""
    doubts = (
        f"{name} {after.packages.get(name)} did not build, so nothing was checked with it."
        for before, after in pairs
        for name in after.unbuilt
        if name not in before.unbuilt or before.packages.get(name) != after.packages.get(name)
    )
    return list(dict.fromkeys(doubts))
