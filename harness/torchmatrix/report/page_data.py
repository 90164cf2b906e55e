"""What the page's script filters, pairs and charts. It gets every outcome and figure from here."""

import json
from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from markupsafe import Markup
from packaging.version import Version

from torchmatrix.compare.baseline import is_from_baseline
from torchmatrix.compare.changes import without_echoes
from torchmatrix.compare.pair_outcomes import PairJudge
from torchmatrix.compare.used_packages import used_packages
from torchmatrix.core.grouping import grouped
from torchmatrix.judge import wording
from torchmatrix.records.cell import CellResult
from torchmatrix.records.changes import BASELINE
from torchmatrix.records.diagnoses import Support
from torchmatrix.records.results import Results
from torchmatrix.report import pairs
from torchmatrix.report.cells_frame import stack_axes
from torchmatrix.report.grid import stack_order
from torchmatrix.report.working import requirements

RUNS, ROWS = "Runs", "Rows"  # the other groups are named after their package
THE_BASELINE, THIS_RUN = "the baseline", "this run"


class SharedTexts:
    """Texts that thousands of cells repeat, each kept once and named by its position."""

    def __init__(self) -> None:
        self._positions: dict[str, int] = {}

    def add(self, text: str) -> int:
        return self._positions.setdefault(text, len(self._positions))

    def all(self) -> list[str]:
        return list(self._positions)


def page_data(results: Results, red_cells: Container[str], texts: SharedTexts) -> dict[str, Any]:
    sides, judge, caveats = Sides(results), PairJudge(results), _caveats_on_timings(results)
    fastest = _fastest(results.cells, caveats)
    kinds = grouped((change.after, change.kind) for change in without_echoes(results.changes))
    lines = grouped((sides.line_of(cell), cell) for cell in sides.cells)
    cells, with_dialogs = {}, results.by_id
    for number, line in enumerate(lines.values()):
        for place, cell in enumerate(line):
            cells[cell.id] = {
                **_facts(cell, kinds.get(cell.id, ()), cell.id in fastest, texts),
                **_against_its_line(cell, line, judge),
                "line": number,
                "place": place,
                "sides": sides.of(cell),
                "counterpart": sides.counterparts.get(cell.id),
                "red": cell.id in red_cells,
                "caveat": caveats.get(cell.id),
                "hasDialog": cell.id in with_dialogs,
            }
    return {
        "cells": cells,
        "texts": texts.all(),
        "sideGroups": sides.groups,
        "outcomes": list(pairs.OUTCOMES.items()),
        "measures": pairs.MEASURES,
        "symbols": {status: symbol for status, (symbol, _) in wording.STATUSES.items()},
    }


def cause_of(cell: CellResult) -> str | None:
    """A key for cells that fail alike. A mismatch's signature says too little to hold for another model."""
    return f"{cell.signature}-{cell.model}" if cell.status == "mismatch" else cell.signature


def as_script(data: object) -> Markup:
    """JSON that cannot end the element which holds it."""
    text = json.dumps(data, separators=(",", ":"), ensure_ascii=False)
    return Markup(text.replace("<", "\\u003c"))


def _facts(cell: CellResult, kinds: Sequence[str], is_fastest: bool, texts: SharedTexts) -> dict[str, Any]:
    tags = [*kinds, *wording.marks(cell), *(["fastest"] if is_fastest else [])]
    facts: dict[str, Any] = {
        "model": cell.model,
        "backend": wording.backend_of(cell),
        "versions": wording.versions_of(cell),
        "status": cell.status,
        "failed": cell.failed,
        "changed": bool(kinds),
        "cause": cause_of(cell),
        "words": " ".join([cell.backend, cell.stage or "", *tags]),
        "isFastest": is_fastest,
        "log": cell.log if cell.failed else None,
        "figures": pairs.figures_of(cell),
        # Positions among the shared texts.
        "message": texts.add(cell.message or ""),
        "stack": texts.add(requirements(cell.packages, cell.python_version)),
        "runtimeStack": texts.add(requirements(cell.runtime_packages, None)),
        "used": texts.add(" ".join(used_packages(cell))),
    }
    if cell.fix:
        facts["fix"] = wording.steps_label(cell.fix)
    if latency := cell.latency_ms:
        facts["ms"] = [float(f"{ms:.6g}") for ms in (latency.p10, latency.median, latency.p95)]
        facts["spread"] = f"{wording.milliseconds(latency.p10)} to {wording.milliseconds(latency.p95)}"
        facts["hardware"] = texts.add(cell.hardware)
        facts["ranOn"] = texts.add(cell.machine if cell.target == "cpu" else cell.place)
    return facts


def _against_its_line(after: CellResult, line: Sequence[CellResult], judge: PairJudge) -> dict[str, Any]:
    """A cell's outcome and timing note against each cell of its line, by that one's place."""
    numbers = {outcome: number for number, outcome in enumerate(pairs.OUTCOMES)}
    notes = {place: pairs.timing_note(judge, before, after) for place, before in enumerate(line)}
    return {
        "outcomes": [numbers[judge.outcome(before, after)] for before in line],
        "timingNotes": {place: note for place, note in notes.items() if note},
    }


def _caveats_on_timings(results: Results) -> dict[str, str]:
    """Why a cell cannot be the fastest, whatever its stored median."""
    caveats: dict[str, str] = {cell.id: cell.status for cell in results.cells if cell.status != "pass"}
    for change in results.changes:
        if change.speed and change.speed.measure == "steady" and change.axis != BASELINE:
            caveats[change.after if change.kind == "slower" else change.before] = "slower when timed in turns"
    return caveats


def _fastest(cells: Sequence[CellResult], caveats: Container[str]) -> set[str]:
    """The ids of the fastest cells, where a model has a choice on one hardware. Medians that read the same tie."""
    timed: defaultdict[object, dict[str, float]] = defaultdict(dict)
    for cell in cells:
        if cell.latency_ms:
            timed[cell.model, cell.hardware][cell.id] = cell.latency_ms.median
    fastest = set()
    for medians in timed.values():
        rivals = {name: median for name, median in medians.items() if name not in caveats}
        if rivals and len(medians) > 1:
            best = wording.milliseconds(min(rivals.values()))
            fastest |= {name for name, median in rivals.items() if wording.milliseconds(median) == best}
    return fastest


class Sides:
    """What a reader can compare: two rows of the grid, two versions of a pin, or the baseline and this run."""

    def __init__(self, results: Results) -> None:
        baseline = results.baseline.all_cells if results.baseline else []
        self.cells = [*results.cells, *baseline]
        self._has_baseline = bool(baseline)
        self.counterparts = {name: old.id for name, old in results.counterparts.items()}
        # A merge may have renamed the machine since.
        self._lines = {self.counterparts[c.id]: c.line for c in results.cells if c.id in self.counterparts}

    def line_of(self, cell: CellResult) -> tuple[str, ...]:
        return self._lines.get(cell.id, cell.line)

    def of(self, cell: CellResult) -> dict[str, str]:
        """The side that it is on in each group."""
        stack = stack_axes(cell)
        row = wording.stack_label(stack, cell.origin).strip() or "no torch"
        pins = {name: f"{name} {version}" for name, version in cell.axes.items() if name not in stack}
        if is_from_baseline(cell.id):
            return {RUNS: THE_BASELINE, ROWS: f"{row} in {THE_BASELINE}", **pins}
        run = {RUNS: THIS_RUN} if self._has_baseline and not cell.context else {}
        return {**run, ROWS: row, **pins}

    @property
    def groups(self) -> dict[str, list[str]]:
        """The sides of each group that has a choice, oldest first."""
        ran = sorted(
            (cell for cell in self.cells if cell.packages),
            key=lambda cell: (not is_from_baseline(cell.id), stack_order(cell), not cell.context),
        )
        groups = {RUNS: [THE_BASELINE, THIS_RUN] if self._has_baseline else []}
        groups[ROWS] = list(dict.fromkeys(self.of(cell)[ROWS] for cell in ran))
        today = (cell for cell in ran if not is_from_baseline(cell.id))
        pins = grouped((name, cell.axes[name]) for cell in today for name in cell.axes.keys() - stack_axes(cell).keys())
        for name, versions in sorted(pins.items()):
            groups[name] = [f"{name} {version}" for version in sorted(set(versions), key=Version)]
        return {name: sides for name, sides in groups.items() if len(sides) > 1}


@dataclass(frozen=True)
class Release:
    version: str
    verdict: Literal["works", "only converts", "fails", "no answer"]
    was_run: bool


def release_strip(support: Support) -> list[Release]:
    """The releases of a supported range, oldest first."""
    releases = [
        *(Release(version, "works", True) for version in support.works),
        *(Release(version, "fails", True) for version in support.fails),
        *(Release(version, "no answer", True) for version in support.no_answer),
        *(Release(version, "works", False) for version in support.inferred_to_work),
        *(Release(version, "fails", False) for version in support.inferred_to_fail),
    ]
    releases.sort(key=lambda release: Version(release.version))
    converted = {
        name for row in support.rows if row.counts for name, status in row.statuses.items() if status == "converted"
    }
    for place, release in enumerate(releases):
        sides = (reversed(releases[: place + 1]), releases[place:])
        nearest_runs = {next((one.version for one in side if one.was_run), None) for side in sides}
        if release.verdict == "works" and nearest_runs & converted:
            releases[place] = replace(release, verdict="only converts")
    return releases
