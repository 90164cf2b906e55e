"""`torchmatrix run`."""

import time
from datetime import UTC, datetime
from importlib.metadata import version

from rich.console import Console
from rich.text import Text

from torchmatrix.analysis.changes import find_changes
from torchmatrix.cli.console import STYLES, make_console, make_table
from torchmatrix.cli.progress import ProgressDisplay
from torchmatrix.environments.toolbox import Toolbox
from torchmatrix.execution.machine import describe_machine
from torchmatrix.execution.runner import Runner
from torchmatrix.plan.matrix import select_matrix
from torchmatrix.plan.planner import make_plan
from torchmatrix.plan.selection import Selection
from torchmatrix.records import CellResult, Results
from torchmatrix.report import news, wording
from torchmatrix.report.files import clear_report, write_report
from torchmatrix.report.findings import FindingGroup, group_findings
from torchmatrix.report.grid import lay_out


def run_matrix(selection: Selection) -> int:
    started, clock = datetime.now(UTC), time.monotonic()
    matrix = select_matrix(selection)
    console = make_console()
    with ProgressDisplay(console) as progress:
        tools = Toolbox(progress.announce, matrix.settings.indexes)
        plan = make_plan(matrix, tools, obtain_pythons=True)
        clear_report(selection.out)
        runner = Runner(plan, tools, use_cache=not selection.no_cache)
        runner.run(selection.out, progress)
    cells = [runner.results[cell] for cell in plan.cells if cell in runner.results]
    not_run = [cell.id for cell in runner.wanted() if cell not in runner.results]
    results = Results(
        torchmatrix=version("torchmatrix"),
        started=started,
        seconds=time.monotonic() - clock,
        machine=describe_machine(),
        threads=plan.settings.threads,
        interrupted=bool(not_run),
        not_run=not_run,
        notes=plan.notes,
        cells=cells,
        changes=find_changes(cells),
    )
    write_report(results, selection.out)
    _print_summary(console, results)
    console.print(f"Report: {selection.out / 'index.html'}", soft_wrap=True)
    return results.exit_code


def _print_summary(console: Console, results: Results) -> None:
    grid = lay_out(results.cells, across="stack")  # a terminal is too narrow for the back ends
    table = make_table(console, "Model", "Back end", *grid.columns)
    for row in grid.rows:
        table.add_row(row.model, row.label, *map(_cell_text, row.cells))
    if grid.rows:
        console.print("", table)
    lines = [f"{sentence.label}: {sentence}" for sentence in news.sentences(results)]
    lines += dict.fromkeys(f"{c.model}: {c.message}" for c in results.misused)
    lines += map(_finding_line, group_findings(results.cells))
    lines += [*results.notes, f"{wording.tally(results.cells)} in {results.seconds:.0f} s."]
    console.print("\n" + "\n".join(lines), soft_wrap=True)
    console.print(f"Can I upgrade? {news.answer(results)[0]}", style="bold", soft_wrap=True)


def _finding_line(group: FindingGroup) -> str:
    (source, message), more = next(iter(group.places)), len(group.places) - 1
    where, rest = f" At {source}." if source else "", f" The report has {more} more." if more else ""
    return f"Finding: {group.subject}: {message}{where}{rest}"


def _cell_text(cell: CellResult | None) -> Text:
    if cell is None:
        return Text("")
    marks = "".join(f" ({name})" for name in wording.marks(cell))
    badge = f"{wording.STATUSES[cell.status][0]} {cell.status}"
    return Text.assemble((badge, STYLES[cell.status]), f" {wording.detail(cell)}{marks}")
