"""`torchmatrix upgrade`."""

from collections.abc import Sequence

from torchmatrix.compare.changes import changes_between, worst_first
from torchmatrix.compare.slowdowns import Suspect, nominate, speed_changes
from torchmatrix.config.selection import Effort, Selection
from torchmatrix.diagnosis.blame.eager_outputs import compare_eager_outputs
from torchmatrix.diagnosis.trials import Case
from torchmatrix.execution.progress import Progress
from torchmatrix.history.run_folder import clear_report
from torchmatrix.plan.upgrade_pairs import UpgradePlan, forced_moves, plan_upgrade
from torchmatrix.plan.upgrade_sides import parse_sides
from torchmatrix.records.cell import CellResult
from torchmatrix.records.results import Upgrade
from torchmatrix.targets.transports import read_matrix
from torchmatrix.workflows.context import Context, Ending, open_context
from torchmatrix.workflows.explain import diagnose_cases, open_cases
from torchmatrix.workflows.regressions import confirm_measures


def check_upgrade(
    start: Sequence[str], goal: Sequence[str], selection: Selection, progress: Progress, effort: Effort | None
) -> Ending:
    selection.refuse_nightly_flags("upgrade")
    matrix = read_matrix(selection)
    sides = parse_sides(start, goal, matrix)
    axis = next(iter(sides.goal.pins), "lock")
    with open_context(matrix, selection, progress) as context:
        planned, executor = plan_upgrade(sides, matrix, context.tools), context.executor
        cells, limits = {cell.id: cell for cell in planned.plan.cells}, planned.plan.settings.slowdowns
        clear_report(context.out)
        upgrade = Upgrade(title=planned.title, pairs=[], unchanged=planned.unchanged, new_models=planned.new_models)
        shifted: list[Case] = []
        suspects: list[Suspect] = []
        with context.until_interrupted():
            executor.run(planned.plan.cells)
            confirm_measures(executor, cells, _finished_pairs(context, planned))
            upgrade.eager_outputs, shifted = compare_eager_outputs(context.trials, planned.pairs)
            if limits.budget:
                suspects = [one for pair in _finished_pairs(context, planned) for one in nominate(*pair, axis, limits)]
                executor.confirm_speed(suspects, cells, fresh=selection.no_cache)
        pairs = _finished_pairs(context, planned)
        upgrade.pairs = [(before.id, after.id) for before, after in pairs]
        upgrade.moved = forced_moves(planned.pairs, sides)
        upgrade.doubts = [*planned.doubts, *_on_unbuilt_packages(pairs)]
        changes = worst_first([*changes_between((*pair, axis) for pair in pairs), *speed_changes(suspects)])
        finished, not_run = context.split_by_finished(planned.plan.cells)
        results = context.results(planned.plan, finished, changes, not_run)
        results.upgrade, results.speed_checks = upgrade, [suspect.check for suspect in suspects]
        if not results.misused:
            cases = open_cases(context, results, lambda side, _: cells[side.id])
            diagnose_cases(context, results, [*shifted, *cases], effort)
    return context.finish(results)


def _finished_pairs(context: Context, planned: UpgradePlan) -> list[tuple[CellResult, CellResult]]:
    ran = context.executor.results
    return [(ran[before], ran[after]) for before, after in planned.pairs if before in ran and after in ran]


def _on_unbuilt_packages(pairs: Sequence[tuple[CellResult, CellResult]]) -> list[str]:
    """A doubt for each package that newly did not build. A model may fall back on other code without it, and pass."""
    doubts = (
        f"{name} {after.packages.get(name)} did not build, so nothing was checked with it."
        for before, after in pairs
        for name in after.unbuilt
        if name not in before.unbuilt or before.packages.get(name) != after.packages.get(name)
    )
    return list(dict.fromkeys(doubts))
