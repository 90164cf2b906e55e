"""The HTML page."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence

import jinja2
from markupsafe import Markup

from torchmatrix.compare.baseline import is_from_baseline
from torchmatrix.compare.changes import packages_between
from torchmatrix.compare.gate import decide
from torchmatrix.compare.used_packages import split_by_use
from torchmatrix.core.escaping import split_at_code
from torchmatrix.diagnosis.known_failures import advice_for
from torchmatrix.environments.store.store import store_root
from torchmatrix.judge import wording
from torchmatrix.judge.signatures import headline
from torchmatrix.records.cell import CellResult
from torchmatrix.records.changes import Change
from torchmatrix.records.outcome import Status
from torchmatrix.records.results import Results
from torchmatrix.report import news, pairs, reasons
from torchmatrix.report.compiled_templates import CompiledTemplates
from torchmatrix.report.embedded_files import TextOf, embedded_logs
from torchmatrix.report.finding_groups import group_findings
from torchmatrix.report.grid import lay_out
from torchmatrix.report.next_steps import can_be_explained, next_steps
from torchmatrix.report.offered_commands import Commands
from torchmatrix.report.page_data import SharedTexts, as_script, cause_of, page_data
from torchmatrix.report.requirements import requirement_files
from torchmatrix.report.support_table import release_strip, support_table
from torchmatrix.report.working import newest_working

CELLS_AT_FIRST = 600


def page_templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("torchmatrix.report"),
        bytecode_cache=CompiledTemplates(store_root() / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render_page(results: Results, text_of: TextOf, commands: Commands) -> str:
    """`text_of` reads a log or a script."""
    decision, grid, texts = decide(results), lay_out(results.cells, across="backend"), SharedTexts()
    logs, templates = embedded_logs(results, text_of), page_templates()
    by_id = results.by_id
    templates.filters |= {"prose": _prose, "cell_of": by_id.__getitem__}
    templates.globals |= _HELPERS | {
        "results": results,
        "by_id": by_id,
        "commands": commands,
        "logs": logs,
        "text_of": text_of,
        "share_text": texts.add,
        "changes_of": _changes_by_cell(results),
        "other_sides": _other_sides(results),
        "diagnoses_of": _diagnoses_by_cell(results),
    }
    red_cells = set(decision.red_cells) if decision.colour == "red" else set()
    working, upgrade_rows = newest_working(results), pairs.upgrade_rows(results)
    dialogs = as_script(_dialogs(templates, by_id))
    return templates.get_template("index.html.j2").render(
        decision=decision,
        steps=next_steps(results, decision, commands),
        red_cells=red_cells,
        shares=_shares(results, red_cells),
        grid=grid,
        upgrade_rows=upgrade_rows,
        rows_at_first=max(CELLS_AT_FIRST // max(len(grid.columns), 2), 1),
        findings=group_findings(results.cells),
        working=sorted(working, key=lambda one: not one.newer_fail),
        has_more_to_compare=not upgrade_rows or len(upgrade_rows) > len(working),
        changed={change.after: change.kind for change in reversed(results.changes) if not change.accepted},
        dialogs=dialogs,
        embedded_logs=as_script(logs),
        data=lambda: as_script(page_data(results, red_cells, texts)),  # last, once the page has shared all its texts
    )


def _dialogs(templates: jinja2.Environment, cells: Mapping[str, CellResult]) -> dict[str, object]:
    """As text, since a browser would take seconds to build thousands of them. Most of their lines are alike."""
    details = templates.get_template("cell.html.j2").module.cell_details  # type: ignore[attr-defined]
    lines = SharedTexts()
    by_cell = {name: list(map(lines.add, str(details(cell)).split("\n"))) for name, cell in cells.items()}
    return {"lines": lines.all(), "byCell": by_cell}


def _shares(results: Results, red: set[str]) -> list[tuple[Status, bool, int]]:
    """How many cells have each status. Those that make the run red without failing are counted apart."""
    counts = Counter((cell.status, cell.id in red and not cell.failed) for cell in results.cells if not cell.context)
    kinds = itertools.product(wording.STATUSES, (False, True))
    return [(status, is_red, counts[status, is_red]) for status, is_red in kinds if counts[status, is_red]]


def _changes_by_cell(results: Results) -> dict[str, list[Change]]:
    """At both their ends."""
    changes: dict[str, list[Change]] = {}
    for change in results.changes:
        for name in (change.before, change.after):
            changes.setdefault(name, []).append(change)
    return changes


def _other_sides(results: Results) -> dict[str, str]:
    """Across an upgrade, in both directions."""
    both = results.upgrade.pairs if results.upgrade else []
    return dict(both) | {after: before for before, after in both}


def _diagnoses_by_cell(results: Results) -> dict[str, list[int]]:
    """Their numbers on the page."""
    numbers: dict[str, list[int]] = {}
    for number, diagnosis in enumerate(results.diagnoses, 1):
        for name in diagnosis.cells:
            numbers.setdefault(name, []).append(number)
    return numbers


def _prose(text: str) -> Markup:
    """What our sentences put between backticks is code."""
    parts = split_at_code(text)
    return Markup().join(Markup("<code>{}</code>").format(part) if at % 2 else part for at, part in enumerate(parts))


def _polyline(values: Sequence[float]) -> str:
    """On a scale from zero to 100, so that noise looks as small as it is."""
    top = max(values)
    return " ".join(f"{place},{100 - round(100 * value / top)}" for place, value in enumerate(values))


_HELPERS: dict[str, object] = {
    "wording": wording,
    "news": news,
    "pairs": pairs,
    "reasons": reasons,
    "advice_for": advice_for,
    "can_be_explained": can_be_explained,
    "cause_of": cause_of,
    "headline": headline,
    "packages_between": packages_between,
    "is_from_baseline": is_from_baseline,
    "polyline": _polyline,
    "release_strip": release_strip,
    "requirement_files": requirement_files,
    "split_by_use": split_by_use,
    "support_table": support_table,
}
