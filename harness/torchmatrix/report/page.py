"""A run as HTML: the page, and a small piece for a notebook."""

import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

import jinja2
from jinja2.bccache import Bucket
from markupsafe import Markup

from torchmatrix.compare.baseline import is_from_baseline
from torchmatrix.compare.changes import news_among, packages_between, without_echoes
from torchmatrix.compare.gate import decide
from torchmatrix.compare.used_packages import split_by_use
from torchmatrix.core.escaping import split_at_code
from torchmatrix.core.grouping import grouped
from torchmatrix.diagnosis.known_failures import advice_for
from torchmatrix.environments.store.store import store_root
from torchmatrix.judge import wording
from torchmatrix.judge.signatures import headline
from torchmatrix.records.cell import CellResult
from torchmatrix.records.outcome import Status
from torchmatrix.records.results import Results
from torchmatrix.report import news, pairs, reasons, shipping
from torchmatrix.report.grid import lay_out
from torchmatrix.report.markdown import support_table
from torchmatrix.report.next_steps import Commands, can_be_explained, explained_cells, next_steps
from torchmatrix.report.page_data import SharedTexts, as_script, cause_of, page_data, release_strip
from torchmatrix.report.reasons import group_findings
from torchmatrix.report.timings import with_best_timings
from torchmatrix.report.working import newest_working, requirement_files

CELLS_AT_FIRST = 600
NOTEBOOK_ROWS, NOTEBOOK_SENTENCES = 60, 30
# Characters: of each log, and of all.
LOG_HEAD, LOG_TAIL, ALL_LOGS = 4_000, 20_000, 2_000_000
_ADDRESS = re.compile(r"(https?://[^\s<>\"'`“”]*[\w/])")
TextOf = Callable[[str | None], str]


def _page_templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("torchmatrix.report"),
        bytecode_cache=CompiledTemplates(store_root() / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render_page(results: Results, text_of: TextOf, commands: Commands) -> str:
    """The text of index.html. `text_of` reads a log or a script."""
    decision, grid, texts = decide(results), lay_out(results.cells, across="backend"), SharedTexts()
    logs, templates = _embedded_logs(results, text_of), _page_templates()
    by_id = results.by_id
    templates.filters |= {"prose": _prose, "linked": _linked, "breakable": _breakable, "cell_of": by_id.__getitem__}
    templates.globals |= _HELPERS | {
        "results": results,
        "by_id": by_id,
        "commands": commands,
        "logs": logs,
        "text_of": text_of,
        "share_text": texts.add,
        "changes_of": grouped(
            (name, one) for one in without_echoes(results.changes) for name in (one.before, one.after)
        ),
        "fixes_of": {fix.cell: fix for fix in results.fixes},
        "explained": explained_cells(results),
        "other_sides": _other_sides(results),
        "diagnoses_of": grouped((name, n) for n, one in enumerate(results.diagnoses, 1) for name in one.cells),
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
        ids_of_model=grouped((cell.model, cell.id) for cell in results.cells),
        choices=shipping.Shipping(results),
        upgrade_rows=upgrade_rows,
        rows_at_first=max(CELLS_AT_FIRST // max(len(grid.columns), 2), 1),
        findings=group_findings(results.cells),
        working=sorted(working, key=lambda one: not one.newer_fail),
        has_more_to_compare=not upgrade_rows or len(upgrade_rows) > len(working),
        changed={change.after: change.kind for change in reversed(news_among(results.changes))},
        dialogs=dialogs,
        embedded_logs=as_script(logs),
        data=lambda: as_script(page_data(results, red_cells, texts)),  # last, once the page has shared all its texts
    )


def _dialogs(templates: jinja2.Environment, cells: Mapping[str, CellResult]) -> dict[str, object]:
    """Each cell's details as shared lines of text, since a browser would take seconds to build thousands."""
    details = templates.get_template("cell.html.j2").module.cell_details  # type: ignore[attr-defined]
    lines = SharedTexts()
    by_cell = {name: list(map(lines.add, str(details(cell)).split("\n"))) for name, cell in cells.items()}
    return {"lines": lines.all(), "byCell": by_cell}


def _shares(results: Results, red: set[str]) -> list[tuple[Status, bool, int]]:
    """How many cells have each status. Those that make the run red without failing are counted apart."""
    counts = Counter((cell.status, cell.id in red and not cell.failed) for cell in results.cells if not cell.context)
    kinds = itertools.product(wording.STATUSES, (False, True))
    return [(status, is_red, counts[status, is_red]) for status, is_red in kinds if counts[status, is_red]]


def _other_sides(results: Results) -> dict[str, str]:
    """Each cell's partner across an upgrade, in both directions."""
    both = results.upgrade.pairs if results.upgrade else []
    return dict(both) | {after: before for before, after in both}


def _prose(text: str) -> Markup:
    """A sentence as HTML, with code for what it has between backticks."""
    code = Markup("<code>{}</code>")
    return Markup().join(code.format(part) if at % 2 else _linked(part) for at, part in enumerate(split_at_code(text)))


def _linked(text: str) -> Markup:
    link = Markup('<a href="{0}" rel="noreferrer">{0}</a>')
    return Markup().join(link.format(part) if at % 2 else part for at, part in enumerate(_ADDRESS.split(text)))


def _breakable(name: str) -> Markup:
    """A name that a narrow column breaks between its words."""
    return Markup("<wbr>").join(re.split(r"(?<=[_/:.])(?=[^_/:.])", name))


def _polyline(values: Sequence[float], top: float) -> str:
    """The points of a chart, on a scale from zero to 100, so that noise looks as small as it is."""
    return " ".join(f"{place},{100 - round(100 * value / top)}" for place, value in enumerate(values))


_HELPERS: dict[str, object] = {
    "wording": wording,
    "news": news,
    "pairs": pairs,
    "reasons": reasons,
    "shipping": shipping,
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


def render_for_notebook(results: Results) -> str:
    results = with_best_timings(results)
    decision, template = decide(results), _page_templates().get_template("notebook.html.j2")
    shipping_tables, _ = shipping.Shipping(results).in_text()
    return template.render(
        results=results,
        decision=decision,
        reasons=reasons.for_decision(results, decision),
        sentences=news.sentences(results, decision)[:NOTEBOOK_SENTENCES],
        grid=lay_out(results.cells, across="backend"),
        most_rows=NOTEBOOK_ROWS,
        shipping=shipping,
        shipping_tables=shipping_tables,
        wording=wording,
        headline=headline,
    )


def _embedded_logs(results: Results, text_of: TextOf) -> dict[str, str]:
    """The logs that the page itself holds, by their paths, so that it is of use without its folder."""
    logs, room = {}, ALL_LOGS
    for name in dict.fromkeys(_most_wanted_first(results)):
        if name and room > 0 and (text := _excerpt(text_of(name))):
            logs[name] = text
            room -= len(text)
    return logs


def _most_wanted_first(results: Results) -> Iterator[str | None]:
    yield from (cell.log for cell in results.cells if cell.unexpected)
    yield from (trial.log for trial in results.trials)
    yield from (cell.log for cell in sorted(results.cells, key=lambda cell: cell.status == "pass"))


def _excerpt(text: str) -> str:
    if len(text) > LOG_HEAD + LOG_TAIL:
        cut = len(text) - LOG_HEAD - LOG_TAIL
        return f"{text[:LOG_HEAD]}\n[{cut:,} characters are only in the log file]\n{text[-LOG_TAIL:]}"
    return text


class CompiledTemplates(jinja2.FileSystemBytecodeCache):
    """A cache of compiled templates, which saves a fifth of an unchanged rerun. Trouble with it costs no report."""

    def __init__(self, folder: Path) -> None:
        super().__init__(str(folder), f"jinja-{version('jinja2')}-%s")

    def load_bytecode(self, bucket: Bucket) -> None:
        try:
            super().load_bytecode(bucket)
        except Exception:  # unpickling can raise anything
            bucket.reset()

    def dump_bytecode(self, bucket: Bucket) -> None:
        with contextlib.suppress(OSError):
            Path(self.directory).mkdir(parents=True, exist_ok=True)
            super().dump_bytecode(bucket)
