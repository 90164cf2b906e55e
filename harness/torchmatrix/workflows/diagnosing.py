"""The step that `run --explain`, `upgrade` and `explain` share."""

from collections.abc import Callable, Sequence

from torchmatrix.config.selection import Effort
from torchmatrix.core.credentials import without_secrets
from torchmatrix.core.errors import HarnessError, Unavailable
from torchmatrix.core.records import CellResult, Results, Statement
from torchmatrix.diagnosis.diagnose import diagnose, open_case, questions_about
from torchmatrix.diagnosis.trials import Case
from torchmatrix.plan.cells import Cell
from torchmatrix.workflows.context import Context


def open_cases(context: Context, results: Results, cell_of: Callable[[CellResult, CellResult], Cell]) -> list[Case]:
    """`cell_of(side, failing)` gives the cell of `side`, which is the failing result or the one it is compared with."""
    if context.interrupted:
        return []
    cases = []
    for question in questions_about(results):
        try:
            cells = {side.id: cell_of(side, question.failing) for side in (question.failing, question.other) if side}
            cases.append(open_case(context.trials, question, cells))
        except (Unavailable, HarnessError) as problem:
            question.diagnosis.statements.append(Statement(topic="Not done", text=without_secrets(str(problem))))
            results.diagnoses.append(question.diagnosis)
    return cases


def diagnose_cases(context: Context, results: Results, cases: Sequence[Case], effort: Effort) -> None:
    """The report is saved after each step, so that it can be read meanwhile."""
    if not cases or context.interrupted:
        return
    results.diagnoses += [case.diagnosis for case in cases]
    context.trials.spare_torches = effort.more_torches
    context.trials.torches = {
        packages["torch"] for c in results.cells for packages in (c.packages, c.runtime_packages) if "torch" in packages
    }
    context.save(results)
    context.progress.announce(f"Diagnosing, for up to {effort.budget:g} s")
    with context.until_interrupted():
        diagnose(cases, effort.budget, effort.skip, lambda: context.save(results))
