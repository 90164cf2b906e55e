"""What goes with a run's answer: its reasons, further remarks, and the findings."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from torchmatrix.compare.measures import unmeasured_budgets
from torchmatrix.judge.wording import (
    MOST_NAMED,
    backend_of,
    best_first,
    counted,
    listed,
    noun_of,
    steps_label,
    subject,
    trouble_label,
    versions_of,
    way_out_label,
)
from torchmatrix.records.cell import CellResult
from torchmatrix.records.diagnoses import Diagnosis
from torchmatrix.records.fixes import Fix
from torchmatrix.records.outcome import EDGE_INPUT
from torchmatrix.records.results import Decision, Results
from torchmatrix.records.suites import PYTEST
from torchmatrix.report.suites import remarks_on_tests
from torchmatrix.report.unneeded_fixes import unneeded_fixes

MOST_MOVES = 10
IN_PROGRESS = (
    "This report is still being written: diagnoses are running, so load it again later. "
    "If the command has ended, it was stopped before they finished."
)
WITHDRAWN = "no longer offers torch."  # how the worker words a function that torch has removed
MOST_FIXES = 10
_NONE_PASSES = "No other back end of this run passes there. To look for one, name others with --backend."
_NOTHING_TO_SHIP = ("eager", "inductor", PYTEST)


def for_decision(results: Results, decision: Decision) -> list[str]:
    """The decision's reasons and the proved fixes. For an upgrade, also what else moves and what caused it."""
    fixes = [_proved_fix(fix, results) for fix in results.fixes if not fix.partial][:MOST_FIXES]
    if not results.upgrade:
        return [*decision.reasons, *fixes]
    known = [diagnosis for diagnosis in results.diagnoses if diagnosis.confirmed and diagnosis.kind != "fixed"]
    moves = [f"{name} to {' or '.join(versions)}" for name, versions in results.upgrade.moved.items()]
    moved = ", ".join(moves[:MOST_MOVES]) + (f" and {len(moves) - MOST_MOVES} more" if moves[MOST_MOVES:] else "")
    verb = "changes" if any(cell.side for cell in results.cells) else "also changes"
    also = [f"This upgrade {verb} {moved}."] if moved else []
    return [*also, *decision.reasons, *map(_cause_and_ways_out, known[:MOST_NAMED]), *fixes]


def _proved_fix(fix: Fix, results: Results) -> str:
    cell, outcome = results.by_id[fix.cell], "passes" if fix.status == "pass" else "converts"
    return f"{subject(cell)} ({versions_of(cell)}) has a fix: with {steps_label(fix.steps)}, it {outcome}."


def remarks(results: Results) -> list[str]:
    """What else a reader should know, none of which makes a run red."""
    unrun = {entry for cell in results.cells if cell.status == "converted" for entry in cell.listed_under}
    said = []
    for entry in results.no_longer_failing:
        caveat = " Its cells only converted here, so it may still fail where they run." if entry in unrun else ""
        said.append(f"Entry {entry} under `expected:` no longer fails in this run.{caveat}")
    said += unneeded_fixes(results)
    if results.baseline and (count := results.baseline.not_selected) and not results.missing:
        said.append(f"This run does not select {counted(count, 'cell')} of the baseline.")
    said += dict.fromkeys(
        f"{subject(cell)}: the artifact does not return {listed(cell.outputs_left_out, 'output')} of the model."
        for cell in results.cells
        if cell.outputs_left_out and not cell.failed and not cell.context
    )
    said += dict.fromkeys(
        f"{subject(cell)} has no figure for its budget {' or '.join(unmeasured)}, so that was not checked."
        for cell in results.cells
        if not cell.context and not results.upgrade and (unmeasured := unmeasured_budgets(cell))
    )
    said += _other_routes(results)
    if results.is_a_shard:
        said.append(f"This is only shard {results.shards[0].number}/{results.shards[0].count}.")
    return [*said, *results.notes, *remarks_on_tests(results)]


def _cause_and_ways_out(diagnosis: Diagnosis) -> str:
    place = f", at {diagnosis.source}" if diagnosis.source else ""
    cause = diagnosis.blame or f"an edit to {', '.join(diagnosis.edited)}"
    named = diagnosis.tests[0] if diagnosis.tests else diagnosis.subject
    sentences = [f"{named}: the cause is {cause}{place}."]
    trouble, noun = trouble_label(diagnosis.kind), noun_of(diagnosis)
    sentences += (way_out_label(way, trouble, noun) for way in best_first(diagnosis.ways_out))
    return " ".join(sentences)


def _other_routes(results: Results) -> list[str]:
    """Which back ends still work for a model whose route a torch release has taken away."""
    broken = {change.after for change in results.changes if change.kind == "broke" and "torch" in change.packages}
    working: defaultdict[object, dict[str, None]] = defaultdict(dict)
    for cell in results.cells:
        if cell.status == "pass" and cell.backend not in _NOTHING_TO_SHIP:
            working[cell.model, cell.packages.get("torch")][backend_of(cell)] = None
    models: defaultdict[tuple[str, str, tuple[str, ...]], list[str]] = defaultdict(list)
    for cell in results.cells:
        lost_its_route = cell.stage == "export" and (cell.id in broken or WITHDRAWN in (cell.message or ""))
        if cell.failed and lost_its_route and not cell.context and (torch := cell.packages.get("torch")):
            others = tuple(label for label in working[cell.model, torch] if label != backend_of(cell))
            models[torch, backend_of(cell), others].append(cell.model)
    return [
        f"With torch {torch}, {listed(names, 'model')} can no longer be exported for {lost}. "
        + (f"What passes there instead: {', '.join(others)}." if others else _NONE_PASSES)
        for (torch, lost, others), names in models.items()
    ]


@dataclass
class FindingGroup:
    """The findings of one kind for one model, however many cells had them."""

    model: str
    kind: str
    backend: str  # empty where it is the model's own matter
    remedy: str
    places: dict[tuple[str | None, str], None] = field(default_factory=dict)  # sources and messages, in order

    @property
    def subject(self) -> str:
        return f"{self.model} on {self.backend}" if self.backend else self.model

    @property
    def summary(self) -> str:
        (source, message), more = next(iter(self.places)), len(self.places) - 1
        where, rest = f" At {source}." if source else "", f" The report has {more} more." if more else ""
        return f"{message}{where}{rest}"


def group_findings(cells: Sequence[CellResult]) -> list[FindingGroup]:
    groups: dict[tuple[str, str, str], FindingGroup] = {}
    for cell in (cell for cell in cells if not cell.context):
        for finding in cell.findings:
            backend = ""
            if finding.kind == "unsupported-op":
                backend = backend_of(cell, "cpu")
            elif finding.kind == EDGE_INPUT:
                backend = f"{backend_of(cell)} ({versions_of(cell)})"
            key = (cell.model, finding.kind, backend)
            groups.setdefault(key, FindingGroup(*key, finding.remedy)).places[finding.source, finding.message] = None
    return sorted(groups.values(), key=lambda group: not group.backend)
