"""`torchmatrix explain`."""

import itertools
import shlex
from collections.abc import Callable
from pathlib import Path

from torchmatrix.cli.session import Session
from torchmatrix.diagnosis.explain import open_case, questions_about
from torchmatrix.environments.toolbox import Toolbox
from torchmatrix.errors import HarnessError, Unavailable, UsageError, suggest
from torchmatrix.plan.cells import Cell
from torchmatrix.plan.choices import Choice
from torchmatrix.plan.matrix import Matrix, select_matrix
from torchmatrix.plan.planner import Plan, lock_of
from torchmatrix.plan.selection import Effort, Selection
from torchmatrix.plan.variants import Variants
from torchmatrix.records import CellResult, Results
from torchmatrix.report.files import forget_diagnoses, read_results

Parse = Callable[[list[str]], Selection]


def explain_run(out: Path, cell_id: str | None, effort: Effort, parse: Parse) -> int:
    out = out.parent if out.is_file() else out
    results = read_results(out)
    questions = questions_about(results, _checked_id(cell_id, results))
    if not questions:
        print("Nothing to explain: the run has no change and no unexpected failure. Name a cell to explain another.")
        return 0
    needed = {cell.id: cell for q in questions for cell in (q.failing, q.other) if cell}
    matrices = {name: _matrix_of(cell, parse) for name, cell in needed.items()}
    first = next(iter(matrices.values()))
    session = Session(first.settings, out)
    with session.progress:
        cells = {name: _restored(cell, matrices[name], session.tools) for name, cell in needed.items()}
        asked = {name for question in questions for name in question.diagnosis.cells}
        forget_diagnoses(results, [old for old in results.diagnoses if old.cell in asked and old.cells], out)
        with session.lab(Plan(first.settings, [], [], first.rerun_flags), use_cache=True) as lab:
            session.explain(lab, results, [open_case(lab, question, cells) for question in questions], effort)
    return session.finish(results)


def _checked_id(cell_id: str | None, results: Results) -> str | None:
    failing = [cell.id for cell in results.cells if cell.failed]
    if cell_id is not None and cell_id not in failing:
        hint = suggest(cell_id, failing) if failing else "None of its cells failed."
        raise UsageError(f"The run has no failing cell `{cell_id}`. {hint}")
    return cell_id


def _matrix_of(result: CellResult, parse: Parse) -> Matrix:
    """From the command that runs it again."""
    words = itertools.dropwhile(lambda word: not word.startswith("--") or word == "--", shlex.split(result.rerun))
    try:
        return select_matrix(parse(list(words)))
    except UsageError as error:
        raise UsageError(f"{error}\nUse `explain` in the folder where the run was made.") from None


def _restored(result: CellResult, matrix: Matrix, tools: Toolbox) -> Cell:
    entry = next((entry for entry in matrix.settings.backends if entry.options == result.options), None)
    model = next((model for model in matrix.models if model.name == result.model), matrix.models[0])
    if not entry:
        raise UsageError(
            f"The matrix file here does not list {result.backend} with the options that {result.id} had. "
            "Use `explain` in the folder where the run was made."
        )
    versions = result.packages | {"python": result.python or ""}
    choices = {name: Choice(asked, versions[name]) for name, asked in result.requested.items() if name in versions}
    cell = Cell(model, entry.backend, entry.options, result.target, choices, axes=result.axes)
    if matrix.existing:
        cell.existing, cell.lock = matrix.existing[0], lock_of(matrix.existing[0])
        return cell
    try:
        Variants(tools, matrix.settings.as_of).restore(cell, result.packages, result.python_version or "")
    except Unavailable as problem:
        raise HarnessError(f"The environment of {result.id} can no longer be made. {problem}") from None
    return cell
