"""The step that `run --explain`, `upgrade` and `explain` share."""

from collections.abc import Callable, Sequence

from torchmatrix.config.selection import Effort
from torchmatrix.core.credentials import without_secrets
from torchmatrix.core.errors import HarnessError, Unavailable
from torchmatrix.diagnosis.diagnose import diagnose, open_case, questions_about
from torchmatrix.diagnosis.joining import earlier_attempt
from torchmatrix.diagnosis.trials import Case
from torchmatrix.plan.cells import Cell
from torchmatrix.records.cell import CellResult
from torchmatrix.records.diagnoses import Diagnosis, Statement
from torchmatrix.records.results import Results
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
    for case in cases:
        case.earlier = earlier_attempt(case.diagnosis, results.diagnoses)
    places = [put_diagnosis(results, case.known, case.earlier) for case in cases]

    def take_findings() -> None:
        for place, case in zip(places, cases, strict=True):
            results.diagnoses[place] = case.known

    def save() -> None:
        take_findings()
        context.save(results)

    context.trials.spare_torches = effort.more_torches
    context.trials.torches = {
        packages["torch"] for c in results.cells for packages in (c.packages, c.runtime_packages) if "torch" in packages
    }
    save()
    context.progress.announce(f"Diagnosing, for up to {effort.budget:g} s")
    with context.until_interrupted():
        diagnose(cases, effort.budget, effort.skip, save)
    take_findings()


def put_diagnosis(results: Results, diagnosis: Diagnosis, instead_of: Diagnosis | None) -> int:
    """Returns its place in the list."""
    place = next((at for at, one in enumerate(results.diagnoses) if one is instead_of), len(results.diagnoses))
    results.diagnoses[place : place + 1] = [diagnosis]
    return place
