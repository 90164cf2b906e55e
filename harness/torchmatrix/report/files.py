"""Writes results.json and index.html."""

import contextlib
import json
from pathlib import Path

import jinja2

from torchmatrix.errors import UsageError
from torchmatrix.files import write_atomically
from torchmatrix.records import CellResult, Results
from torchmatrix.report import news, wording
from torchmatrix.report.findings import group_findings
from torchmatrix.report.grid import lay_out

LOG_HEAD, LOG_TAIL = 4_000, 20_000  # characters of each log that the page itself holds


def clear_report(out: Path) -> None:
    """So that a run which dies early cannot leave an earlier report to be taken for its own."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            for cell in json.loads((out / "results.json").read_bytes())["cells"]:
                if cell["log"]:
                    (out / "logs" / Path(cell["log"]).name).unlink(missing_ok=True)
        for name in ("results.json", "index.html"):
            (out / name).write_bytes(b"")  # learn now, not in an hour, that it cannot be written
            (out / name).unlink()
    except OSError as error:
        raise UsageError(f"Cannot write the report to {out}: {error.strerror}. Name another --out.") from None


def write_report(results: Results, out: Path) -> None:
    write_atomically(out / "results.json", results.model_dump_json(indent=1))
    write_atomically(out / "index.html", render_page(results, out))


def render_page(results: Results, out: Path) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("torchmatrix.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("index.html.j2").render(
        results=results,
        grid=lay_out(results.cells, across="backend"),
        findings=group_findings(results.cells),
        changed={change.after: change.kind for change in reversed(results.changes)},
        logs={cell.id: _excerpt(cell, out) for cell in results.cells},
        news=news,
        wording=wording,
    )


def _excerpt(cell: CellResult, out: Path) -> str:
    text = (out / cell.log).read_text(encoding="utf-8", errors="replace") if cell.log else ""
    if len(text) > LOG_HEAD + LOG_TAIL:
        cut = len(text) - LOG_HEAD - LOG_TAIL
        return f"{text[:LOG_HEAD]}\n[{cut:,} characters are only in the log file]\n{text[-LOG_TAIL:]}"
    return text
