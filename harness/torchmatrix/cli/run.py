"""`torchmatrix run`."""

from torchmatrix.analysis.changes import find_changes
from torchmatrix.cli.session import Session
from torchmatrix.plan.matrix import select_matrix
from torchmatrix.plan.planner import make_plan
from torchmatrix.plan.selection import Effort, Selection
from torchmatrix.report.files import clear_report


def run_matrix(selection: Selection, effort: Effort | None) -> int:
    matrix = select_matrix(selection)
    session = Session(matrix.settings, selection.out)
    with session.progress:
        plan = make_plan(matrix, session.tools, obtain_pythons=True)
        clear_report(selection.out)
        with session.lab(plan, use_cache=not selection.no_cache) as lab:
            with session.until_interrupted():
                lab.runner.run_plan()
            ran = lab.runner.results
            cells = [ran[cell] for cell in plan.cells if cell in ran]
            not_run = [cell.id for cell in lab.runner.wanted() if cell not in ran]
            results = session.results(plan, cells, find_changes(cells), not_run)
            if effort:
                session.explain(lab, results, session.cases(lab, results, plan.cells), effort)
    return session.finish(results)
