"""The HTML page."""

from collections.abc import Callable, Sequence

import jinja2

from torchmatrix.analysis.known_failures import advice_for
from torchmatrix.analysis.signatures import headline
from torchmatrix.records import Results
from torchmatrix.report import answers, news, wording
from torchmatrix.report.findings import group_findings
from torchmatrix.report.grid import lay_out

LOG_HEAD, LOG_TAIL = 4_000, 20_000  # characters of each log that the page itself holds


def render_page(results: Results, text_of: Callable[[str | None], str]) -> str:
    """`text_of` reads a log or a script."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("torchmatrix.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("index.html.j2").render(
        results=results,
        by_id=results.by_id,
        grid=lay_out(results.cells, across="backend"),
        findings=group_findings(results.cells),
        changed={change.after: change.kind for change in reversed(results.changes) if not change.accepted},
        logs={cell.id: _excerpt(text_of(cell.log)) for cell in results.cells},
        scripts={diagnosis.repro: text_of(diagnosis.repro) for diagnosis in results.diagnoses},
        advice_for=advice_for,
        headline=headline,
        polyline=_polyline,
        answers=answers,
        news=news,
        wording=wording,
    )


def _excerpt(text: str) -> str:
    if len(text) > LOG_HEAD + LOG_TAIL:
        cut = len(text) - LOG_HEAD - LOG_TAIL
        return f"{text[:LOG_HEAD]}\n[{cut:,} characters are only in the log file]\n{text[-LOG_TAIL:]}"
    return text


def _polyline(values: Sequence[float]) -> str:
    """On a scale from zero to 100, so that noise looks as small as it is."""
    top = max(values)
    return " ".join(f"{place},{100 - round(100 * value / top)}" for place, value in enumerate(values))
