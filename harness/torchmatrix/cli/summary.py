"""What a command prints when it is done."""

from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from torchmatrix.cli.console import STYLES, make_table
from torchmatrix.compare.gate import decide
from torchmatrix.core.escaping import printable
from torchmatrix.judge import wording
from torchmatrix.judge.signatures import headline
from torchmatrix.records.cell import CellResult
from torchmatrix.records.outcome import EDGE_INPUT
from torchmatrix.records.results import Results
from torchmatrix.report import news, reasons
from torchmatrix.report.finding_groups import FindingGroup, group_findings
from torchmatrix.report.grid import lay_out
from torchmatrix.report.next_steps import next_steps
from torchmatrix.report.offered_commands import Commands
from torchmatrix.report.pairs import PairRow, upgrade_rows
from torchmatrix.report.support_table import support_table
from torchmatrix.workflows.ending import Ending


def print_ending(console: Console, ending: Ending) -> int:
    """Returns the exit code."""
    print_summary(console, ending.results, None if ending.write_error else ending.out)
    if ending.write_error:
        raise ending.write_error
    return ending.exit_code


def print_summary(console: Console, results: Results, out: Path | None) -> None:
    decision = decide(results)
    rows = upgrade_rows(results)
    table = _before_and_after(console, rows) if rows else _grid(console, results)
    if table.rows and not results.support:
        console.print("", table)
    for support in results.support:
        console.print("\n".join(["", *support_table(support)]), soft_wrap=True)
    by_id = results.by_id
    lines = [f"{one.label}: {one}{news.unnamed_models(one, by_id)}" for one in news.sentences(results, decision)]
    lines += dict.fromkeys(f"{c.model}: {c.message}" for c in results.misused)
    lines += map(_finding_line, group_findings(results.cells))
    lines += [*reasons.remarks(results), f"{wording.tally(results.cells)} in {results.seconds:.0f} s."]
    for diagnosis in results.diagnoses:
        lines += ["", f"{diagnosis.subject}: “{headline(diagnosis.message)}”"]
        lines += [f"  {said.topic}: {said.text}" for said in wording.in_order(diagnosis)]
    if results.diagnoses:
        lines.append("")
    console.print("\n" + printable("\n".join(lines)), soft_wrap=True)
    console.print(f"{decision.question} {decision.answer}", style="bold", soft_wrap=True)
    for reason in reasons.for_decision(results, decision):
        console.print(f"  {printable(reason)}", soft_wrap=True)
    if out:
        for step in next_steps(results, decision, Commands.for_report_in(out)):
            commands = (step.command or "").splitlines()
            console.print(printable("\n    ".join([f"{step.title}. {step.text}", *commands])), soft_wrap=True)
        console.print(f"Report: {out / 'index.html'}", soft_wrap=True)


def _grid(console: Console, results: Results) -> Table:
    grid = lay_out(results.cells, across="stack")  # a terminal is too narrow for the back ends
    table = make_table(console, "Model", "Back end", *grid.columns)
    for row in grid.rows:
        table.add_row(row.model, row.label, *map(_cell_text, row.cells))
    return table


def _before_and_after(console: Console, rows: Sequence[PairRow]) -> Table:
    table = make_table(console, "Model", "Back end", "Versions", "Before", "After")
    for row in rows:
        before = row.before.model_copy(update={"context": False})  # the column says so
        table.add_row(row.after.model, row.backend, row.versions, _cell_text(before), _cell_text(row.after))
    return table


def _finding_line(group: FindingGroup) -> str:
    label = f"Finding ({EDGE_INPUT})" if group.kind == EDGE_INPUT else "Finding"
    return f"{label}: {group.subject}: {group.summary}"


def _cell_text(cell: CellResult | None) -> Text:
    if cell is None:
        return Text("")
    marks = "".join(f" ({name})" for name in wording.marks(cell))
    badge = f"{wording.STATUSES[cell.status][0]} {cell.status}"
    return Text.assemble((badge, STYLES[cell.status]), f" {wording.detail(cell)}".rstrip() + marks)
