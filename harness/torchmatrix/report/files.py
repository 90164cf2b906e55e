"""The files in a run's folder."""

import contextlib
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import jinja2
from pydantic import ValidationError

from torchmatrix.analysis.known_failures import advice_for
from torchmatrix.analysis.signatures import headline
from torchmatrix.errors import UsageError
from torchmatrix.files import write_atomically
from torchmatrix.records import CellResult, Diagnosis, Results
from torchmatrix.report import news, wording
from torchmatrix.report.findings import group_findings
from torchmatrix.report.grid import lay_out

LOG_HEAD, LOG_TAIL = 4_000, 20_000  # characters of each log that the page itself holds


def clear_report(out: Path) -> None:
    """So that a run which dies early cannot leave an earlier report to be taken for its own."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(OSError, UsageError):
            old = read_results(out)
            trials = [
                t
                for one in (*old.bisections, *(old.upgrade.eager_outputs if old.upgrade else ()))
                for t in one.evidence
            ]
            _remove(out, [run.log for run in (*old.cells, *trials)])
            forget_diagnoses(old, old.diagnoses, out)
        for name in ("results.json", "index.html"):
            (out / name).write_bytes(b"")  # learn now, not in an hour, that it cannot be written
            (out / name).unlink()
    except OSError as error:
        raise UsageError(f"Cannot write the report to {out}: {error.strerror}. Name another --out.") from None


def read_results(out: Path) -> Results:
    try:
        return Results.model_validate_json((out / "results.json").read_bytes())
    except OSError as error:
        raise UsageError(
            f"Cannot read {out / 'results.json'}: {error.strerror}. Name the --out folder of a run."
        ) from None
    except ValidationError as error:
        detail = error.errors()[0]
        place = ".".join(map(str, detail["loc"])) or "the file"
        raise UsageError(
            f"{out / 'results.json'} is damaged, or from a later torchmatrix ({place}: {detail['msg']})."
        ) from None


def forget_diagnoses(results: Results, diagnoses: Sequence[Diagnosis], out: Path) -> None:
    def files_of(some: Iterable[Diagnosis]) -> set[str | None]:
        return {name for d in some for name in (d.repro, d.bug_report, d.repro_data, *(t.log for t in d.evidence))}

    results.diagnoses = [kept for kept in results.diagnoses if not any(kept is old for old in diagnoses)]
    _remove(out, files_of(diagnoses) - files_of(results.diagnoses))


def _remove(out: Path, names: Iterable[str | None]) -> None:
    for name in names:
        if path := _inside(out, name):
            path.unlink(missing_ok=True)


def _inside(out: Path, name: str | None) -> Path | None:
    """A results.json from elsewhere must not lead us out of its folder."""
    return out / name if name and re.fullmatch(r"(logs|repro)/[\w.-]+\.\w+", name) else None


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
        scripts={diagnosis.repro: _text_of(out, diagnosis.repro) for diagnosis in results.diagnoses},
        advice_for=advice_for,
        headline=headline,
        news=news,
        wording=wording,
    )


def _text_of(out: Path, name: str | None) -> str:
    path = _inside(out, name)
    return path.read_text(encoding="utf-8", errors="replace") if path and path.is_file() else ""


def _excerpt(cell: CellResult, out: Path) -> str:
    text = _text_of(out, cell.log)
    if len(text) > LOG_HEAD + LOG_TAIL:
        cut = len(text) - LOG_HEAD - LOG_TAIL
        return f"{text[:LOG_HEAD]}\n[{cut:,} characters are only in the log file]\n{text[-LOG_TAIL:]}"
    return text
