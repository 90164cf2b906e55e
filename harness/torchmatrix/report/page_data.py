"""What the page's script filters, pairs and charts. It gets every outcome and figure from here."""

import json
from collections import defaultdict
from collections.abc import Container, Sequence
from typing import Any

from markupsafe import Markup

from torchmatrix.compare.pair_outcomes import PairJudge
from torchmatrix.compare.used_packages import used_packages
from torchmatrix.judge import wording
from torchmatrix.records.cell import CellResult
from torchmatrix.records.changes import BASELINE
from torchmatrix.records.results import Results
from torchmatrix.report import pairs
from torchmatrix.report.requirements import requirements
from torchmatrix.report.sides import Sides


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
    kinds: defaultdict[str, list[str]] = defaultdict(list)
    for change in results.changes:
        kinds[change.after].append(change.kind)
    lines: defaultdict[object, list[CellResult]] = defaultdict(list)
    for cell in sides.cells:
        lines[sides.line_of(cell)].append(cell)
    cells, with_dialogs = {}, results.by_id
    for number, line in enumerate(lines.values()):
        for place, cell in enumerate(line):
            cells[cell.id] = {
                **_facts(cell, kinds[cell.id], texts),
                **_against_its_line(cell, line, judge),
                "line": number,
                "place": place,
                "sides": sides.of(cell),
                "counterpart": sides.counterpart_of(cell),
                "red": cell.id in red_cells,
                "isFastest": cell.id in fastest,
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
    """A mismatch's signature says too little to hold for another model."""
    return f"{cell.signature}-{cell.model}" if cell.status == "mismatch" else cell.signature


def as_script(data: object) -> Markup:
    """JSON that cannot end the element which holds it."""
    text = json.dumps(data, separators=(",", ":"), ensure_ascii=False)
    return Markup(text.replace("<", "\\u003c"))


def _facts(cell: CellResult, kinds: Sequence[str], texts: SharedTexts) -> dict[str, Any]:
    facts: dict[str, Any] = {
        "model": cell.model,
        "backend": wording.backend_label(cell.backend_title, cell.options, cell.place),
        "versions": wording.versions_of(cell),
        "status": cell.status,
        "failed": cell.failed,
        "changed": bool(kinds),
        "cause": cause_of(cell),
        "words": " ".join([cell.backend, cell.stage or "", *kinds, *wording.marks(cell)]),
        "log": cell.log if cell.failed else None,
        "figures": pairs.figures_of(cell),
        # Positions among the shared texts.
        "message": texts.add(cell.message or ""),
        "stack": texts.add(requirements(cell.packages, cell.python_version)),
        "runtimeStack": texts.add(requirements(cell.runtime_packages, None)),
        "used": texts.add(" ".join(used_packages(cell))),
    }
    if latency := cell.latency_ms:
        facts["ms"] = [float(f"{ms:.6g}") for ms in (latency.p10, latency.median, latency.p95)]
        facts["spread"] = f"{wording.milliseconds(latency.p10)} to {wording.milliseconds(latency.p95)}"
        facts["hardware"] = texts.add(cell.hardware)
        facts["ranOn"] = texts.add(cell.machine if cell.target == "cpu" else cell.place)
    return facts


def _against_its_line(after: CellResult, line: Sequence[CellResult], judge: PairJudge) -> dict[str, Any]:
    """By the place of the cell that it is compared with."""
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
    """For each model and hardware that has a choice. Medians that read the same share the mark."""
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
