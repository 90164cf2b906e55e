"""A summary for a CI job's page or a pull request."""

import re
from collections.abc import Iterator

from torchmatrix.analysis import wording
from torchmatrix.analysis.gate import decide
from torchmatrix.analysis.signatures import shortened
from torchmatrix.core.escaping import escape_markdown, printable
from torchmatrix.core.records import EDGE_INPUT, CellResult, Results
from torchmatrix.report import news, reasons
from torchmatrix.report.finding_groups import group_findings
from torchmatrix.report.grid import lay_out
from torchmatrix.report.support_table import support_table

MOST_CHARACTERS = 60_000  # a comment on GitHub takes 65,536
MOST_SENTENCES = 30
LONGEST_TEXT = 400
_TONES = {"green": "✅", "red": "❌", "unknown": "⚠️"}


def render_markdown(results: Results) -> str:
    decision = decide(results)
    sentences = news.sentences(results, decision)
    lines = [f"## {_TONES[decision.colour]} {_plain(decision.question)} {_plain(decision.answer)}", ""]
    lines += [f"{_plain(wording.tally(results.cells))} · {results.started:%Y-%m-%d %H:%M} UTC", ""]
    lines += [f"- {_plain(reason)}" for reason in reasons.for_decision(results, decision)[:MOST_SENTENCES]]
    lines += map(_bullet, sentences[:MOST_SENTENCES])
    if len(sentences) > MOST_SENTENCES:
        lines.append(f"- And {len(sentences) - MOST_SENTENCES} more in the report.")
    edges = [group for group in group_findings(results.cells) if group.kind == EDGE_INPUT]
    lines += [f"- **Edge input:** {_plain(group.subject)}: {_plain(group.summary)}" for group in edges[:MOST_SENTENCES]]
    lines += [f"- {_plain(remark)}" for remark in reasons.remarks(results)[:MOST_SENTENCES]]
    lines += [line for support in results.support for line in ("", *support_table(support))]
    text = "\n".join(lines)[:MOST_CHARACTERS]
    whole = "\n".join([text, "", *_table(results)])
    return (whole if len(whole) <= MOST_CHARACTERS else f"{text}\n\nThe table is too large to show here.") + "\n"


def _bullet(sentence: news.Sentence) -> str:
    parts = (_plain(part) if isinstance(part, str) else _code(part.text) for part in sentence.parts)
    return f"- **{sentence.label}:** {_plain(sentence.subject)} {''.join(parts)}"


def _table(results: Results) -> Iterator[str]:
    grid = lay_out(results.cells, across="backend")
    changed = {change.after: change.kind for change in reversed(results.changes) if not change.accepted}
    if grid.rows:
        yield from ("<details><summary>Every cell</summary>", "")
        yield _row(["Model", "Version", *map(_plain, grid.columns)])
        yield _row(["---"] * (2 + len(grid.columns)))
        for row in grid.rows:
            cells = (_cell(cell, changed.get(cell.id)) if cell else "" for cell in row.cells)
            yield _row([_plain(row.model), _plain(row.label), *cells])
        yield from ("", "</details>")


def _row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _cell(cell: CellResult, change: str | None) -> str:
    marks = "".join(f" ({mark})" for mark in wording.marks(cell))
    text = f"{wording.STATUSES[cell.status][0]} {cell.status} {wording.detail(cell)}{marks}"
    return f"{text} **{change}**" if change else text


def _one_line(text: str) -> str:
    return shortened(re.sub(r"\s+", " ", printable(text)), LONGEST_TEXT)


def _plain(text: str) -> str:
    return escape_markdown(_one_line(text))


def _code(text: str) -> str:
    line = _one_line(text)
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{fence} {line} {fence}"
