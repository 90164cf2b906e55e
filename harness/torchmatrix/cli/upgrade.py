"""`torchmatrix upgrade`."""

from collections.abc import Sequence

from torchmatrix.analysis.changes import changes_between
from torchmatrix.analysis.upgrade import judge_upgrade, seems_slower
from torchmatrix.cli.session import Session
from torchmatrix.diagnosis.eager_outputs import compare_eager_outputs
from torchmatrix.diagnosis.lab import Case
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
            with session.until_interrupted():
                lab.runner.run(plan.cells)
                suspects = [pair for pair in pairs if seems_slower(ran[pair[0]], ran[pair[1]])]
                lab.runner.run([cell for pair in suspects for cell in pair], fresh=True)
                eager, shifted = compare_eager_outputs(lab, pairs)
            done = [(ran[before], ran[after]) for before, after in pairs if before in ran and after in ran]
            changes = changes_between((before, after, next(iter(sides.goal))) for before, after in done)
            not_run = [cell.id for cell in plan.cells if cell not in ran]
            results = session.results(plan, [ran[cell] for cell in plan.cells if cell in ran], changes, not_run)
            results.verdict, reasons = judge_upgrade(done, changes, eager, len(not_run))
            ids = [(before.id, after.id) for before, after in done]
            moved = forced_moves(pairs, sides)
            results.upgrade = Upgrade(title=title, pairs=ids, moved=moved, eager_outputs=eager, reasons=reasons)
            if not results.misused:
                session.explain(lab, results, [*shifted, *session.cases(lab, results, plan.cells)], effort)
    return session.finish(results)
