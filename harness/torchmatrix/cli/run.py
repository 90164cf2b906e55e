"""`torchmatrix run`."""

from collections.abc import Collection

from torchmatrix.analysis.changes import find_changes
from torchmatrix.cli.session import Session
from torchmatrix.errors import UsageError
from torchmatrix.nightly.baseline_file import find_baseline, note_on_others
from torchmatrix.nightly.history import History
from torchmatrix.nightly.ownership import own_folder
from torchmatrix.nightly.trends import add_history
from torchmatrix.nightly.watch import Watch
from torchmatrix.plan.matrix import Matrix, select_matrix
from torchmatrix.plan.parts import plan_part
from torchmatrix.plan.selection import Effort, Selection
from torchmatrix.records import Results
from torchmatrix.report.files import clear_report


def run_matrix(selection: Selection, effort: Effort | None, only: Collection[str] | None = None) -> int:
    """`only` are ids from the saved plan."""
    matrix = select_matrix(selection)
    session = Session(matrix.settings, selection.out)
    baseline, history, notes = open_archive(matrix, selection)
    with session.progress:
        plan = plan_part(matrix, selection, session.tools, obtain_pythons=True, only=only)
        clear_report(selection.out)
        with session.lab(plan, use_cache=not selection.no_cache) as lab:
            watch = Watch(lab, plan, baseline)
            with session.until_interrupted():
                lab.runner.run_plan()
                watch.retry_new_failures()
            ran = lab.runner.results
            cells = [ran[cell] for cell in plan.cells if cell in ran]
            not_run = [cell.id for cell in lab.runner.wanted() if cell not in ran]
            results = session.results(plan, cells, find_changes(cells), not_run)
            results.notes += [*notes, *lab.runner.cache.notes]
            with session.until_interrupted():
                watch.check_speed(results, fresh=selection.no_cache)
            results.interrupted |= session.interrupted
            watch.conclude(results)
            if history:
                add_history(results, history, [results])
            if effort:
                session.explain(lab, results, session.cases(lab, results, watch.cell_behind), effort)
    return session.finish(results)


def open_archive(matrix: Matrix, selection: Selection) -> tuple[Results | None, History | None, list[str]]:
    """Before anything runs, since --out may be the baseline's folder, and a mistake should not cost a night."""
    if selection.no_history and selection.history:
        raise UsageError("--history and --no-history contradict each other. Drop one.")
    named = selection.baseline and own_folder(selection.baseline, matrix.name, matrix.root, claim=False)
    if not (shared := matrix.settings.history):
        return find_baseline(named, None), None, []
    folder = own_folder(shared, matrix.name, matrix.root)
    history = History(folder, matrix.settings.history_days)
    history.check_writable()
    baseline = find_baseline(named, folder)
    return baseline, history, [] if baseline else note_on_others(shared, folder)
