"""`torchmatrix upgrade`."""

from collections.abc import Sequence

from torchmatrix.analysis.changes import changes_between, worst_first
from torchmatrix.analysis.slowdowns import Suspect, nominate, speed_changes
from torchmatrix.cli.session import Session
from torchmatrix.diagnosis.eager_outputs import compare_eager_outputs
from torchmatrix.diagnosis.lab import Case
from torchmatrix.diagnosis.speed import confirm
from torchmatrix.plan.matrix import select_matrix
from torchmatrix.plan.selection import Effort, Selection
from torchmatrix.plan.upgrade_sides import forced_moves, parse_sides, plan_upgrade
from torchmatrix.records import EagerComparison, Upgrade
from torchmatrix.report.files import clear_report


def check_upgrade(start: Sequence[str], goal: Sequence[str], selection: Selection, effort: Effort) -> int:
    matrix = select_matrix(selection)
    sides = parse_sides(start, goal, matrix)
    session = Session(matrix.settings, selection.out)
    with session.progress:
        plan, pairs, title = plan_upgrade(sides, matrix, session.tools)
        clear_report(selection.out)
        with session.lab(plan, use_cache=not selection.no_cache) as lab:
            ran = lab.runner.results
            eager: list[EagerComparison] = []
            shifted: list[Case] = []
            suspects: list[Suspect] = []
            cells, axis, limits = {c.id: c for c in plan.cells}, next(iter(sides.goal)), plan.settings.slowdowns
            with session.until_interrupted():
                lab.runner.run(plan.cells)
                eager, shifted = compare_eager_outputs(lab, pairs)
                if limits.budget:
                    suspects = [s for old, new in pairs for s in nominate(ran[old], ran[new], axis, limits)]
                confirm(lab, suspects, lambda s: (cells[s.before.id], cells[s.after.id]), fresh=selection.no_cache)
            done = [(ran[before], ran[after]) for before, after in pairs if before in ran and after in ran]
            changes = worst_first([*changes_between((*pair, axis) for pair in done), *speed_changes(suspects)])
            not_run = [cell.id for cell in plan.cells if cell not in ran]
            results = session.results(plan, [ran[cell] for cell in plan.cells if cell in ran], changes, not_run)
            results.speed_checks = [suspect.check for suspect in suspects]
            ids = [(before.id, after.id) for before, after in done]
            moved = forced_moves(pairs, sides)
            results.upgrade = Upgrade(title=title, pairs=ids, moved=moved, eager_outputs=eager)
            if not results.misused:
                cases = session.cases(lab, results, lambda result, _: cells[result.id])
                session.explain(lab, results, [*shifted, *cases], effort)
    return session.finish(results)
