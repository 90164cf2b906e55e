"""The HTML page."""

from collections.abc import Callable, Iterator, Sequence

import jinja2

from torchmatrix.analysis import wording
from torchmatrix.analysis.gate import decide
from torchmatrix.analysis.known_failures import advice_for
from torchmatrix.analysis.signatures import headline
from torchmatrix.core.records import CellResult, Results
from torchmatrix.environments.store import store_root
from torchmatrix.report import news, reasons
from torchmatrix.report.compiled_templates import CompiledTemplates
from torchmatrix.report.finding_groups import group_findings
from torchmatrix.report.grid import lay_out
from torchmatrix.report.page_data import as_script, cause_of, page_data
from torchmatrix.report.support_table import support_table
from torchmatrix.report.working import newest_working

# Characters that the page itself holds: of each log, and of all.
LOG_HEAD, LOG_TAIL, ALL_LOGS = 4_000, 20_000, 2_000_000
CELLS_AT_FIRST = 600
TextOf = Callable[[str | None], str]


def page_templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("torchmatrix.report"),
        bytecode_cache=CompiledTemplates(store_root() / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render_page(results: Results, text_of: TextOf) -> str:
    """`text_of` reads a log or a script."""
    templates = page_templates()
    templates.globals |= {"results": results, "by_id": results.by_id, "wording": wording, "polyline": _polyline}
    templates.globals |= {"advice_for": advice_for, "headline": headline, "cause_of": cause_of}
    logs, grid = dict(_logs(results.cells, text_of)), lay_out(results.cells, across="backend")
    details = templates.get_template("cell.html.j2").module.cell_details  # type: ignore[attr-defined]
    return templates.get_template("index.html.j2").render(
        decision=decide(results),
        grid=grid,
        rows_at_first=max(CELLS_AT_FIRST // max(len(grid.columns), 2), 1),
        findings=group_findings(results.cells),
        working=newest_working(results.cells),
        changed={change.after: change.kind for change in reversed(results.changes) if not change.accepted},
        scripts={diagnosis.repro: text_of(diagnosis.repro) for diagnosis in results.diagnoses},
        data=as_script(page_data(results)),
        # As text, since a browser would take seconds to build thousands of them.
        details=as_script({name: details(cell, logs.get(name)) for name, cell in results.by_id.items()}),
        reasons=reasons,
        news=news,
        support_table=support_table,
    )


def _logs(cells: Sequence[CellResult], text_of: TextOf) -> Iterator[tuple[str, str]]:
    """Those that someone will want come first."""
    room = ALL_LOGS
    for cell in sorted(cells, key=lambda cell: (not cell.unexpected, cell.status == "pass")):
        if room > 0:
            text = _excerpt(text_of(cell.log))
            room -= len(text)
            yield cell.id, text


def _excerpt(text: str) -> str:
    if len(text) > LOG_HEAD + LOG_TAIL:
        cut = len(text) - LOG_HEAD - LOG_TAIL
        return f"{text[:LOG_HEAD]}\n[{cut:,} characters are only in the log file]\n{text[-LOG_TAIL:]}"
    return text


def _polyline(values: Sequence[float]) -> str:
    """On a scale from zero to 100, so that noise looks as small as it is."""
    top = max(values)
    return " ".join(f"{place},{100 - round(100 * value / top)}" for place, value in enumerate(values))
