"""A run as a small piece of HTML, for a notebook."""

from torchmatrix.compare.gate import decide
from torchmatrix.judge import wording
from torchmatrix.judge.signatures import headline
from torchmatrix.records.results import Results
from torchmatrix.report import news, reasons
from torchmatrix.report.grid import lay_out
from torchmatrix.report.page import page_templates

MOST_ROWS = 60
MOST_SENTENCES = 30


def render_for_notebook(results: Results) -> str:
    decision = decide(results)
    return (
        page_templates()
        .get_template("notebook.html.j2")
        .render(
            results=results,
            decision=decision,
            reasons=reasons.for_decision(results, decision),
            sentences=news.sentences(results, decision)[:MOST_SENTENCES],
            grid=lay_out(results.cells, across="backend"),
            most_rows=MOST_ROWS,
            wording=wording,
            headline=headline,
        )
    )
