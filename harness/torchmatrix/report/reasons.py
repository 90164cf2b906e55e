"""The sentences that go with a run's answer."""

from torchmatrix.compare.measures import unmeasured_budgets
from torchmatrix.judge.wording import MOST_NAMED, best_first, counted, listed, subject, trouble_label, way_out_label
from torchmatrix.records.diagnoses import Diagnosis
from torchmatrix.records.results import Decision, Results
from torchmatrix.report.other_routes import other_routes

MOST_MOVES = 10
IN_PROGRESS = (
    "This report is still being written: diagnoses are running, so load it again later. "
    "If the command has ended, it was stopped before they finished."
)


def for_decision(results: Results, decision: Decision) -> list[str]:
    """The decision's own, and for an upgrade also what else moves and what the diagnoses found."""
    if not results.upgrade:
        return decision.reasons
    known = [diagnosis for diagnosis in results.diagnoses if diagnosis.confirmed and diagnosis.kind != "fixed"]
    moves = [f"{name} to {' or '.join(versions)}" for name, versions in results.upgrade.moved.items()]
    moved = ", ".join(moves[:MOST_MOVES]) + (f" and {len(moves) - MOST_MOVES} more" if moves[MOST_MOVES:] else "")
    verb = "changes" if any(cell.side for cell in results.cells) else "also changes"
    also = [f"This upgrade {verb} {moved}."] if moved else []
    return [*also, *decision.reasons, *map(_cause_and_ways_out, known[:MOST_NAMED])]


def remarks(results: Results) -> list[str]:
    """What else a reader should know, none of which makes a run red."""
    unrun = {entry for cell in results.cells if cell.status == "converted" for entry in cell.listed_under}
    said = []
    for entry in results.no_longer_failing:
        caveat = " Its cells only converted here, so it may still fail where they run." if entry in unrun else ""
        said.append(f"Entry {entry} under `expected:` no longer fails in this run.{caveat}")
    if results.baseline and (count := results.baseline.not_selected) and not results.missing:
        said.append(f"This run does not select {counted(count, 'cell')} of the baseline.")
    said += dict.fromkeys(
        f"{subject(cell)}: the artifact does not return {listed(cell.outputs_left_out, 'output')} of the model."
        for cell in results.cells
        if cell.outputs_left_out and not cell.failed and not cell.context
    )
    said += dict.fromkeys(
        f"{subject(cell)} has no figure for its budget {' or '.join(unmeasured)}."
        for cell in results.cells
        if not cell.context and not results.upgrade and (unmeasured := unmeasured_budgets(cell))
    )
    said += other_routes(results)
    if results.is_a_shard:
        said.append(f"This is only shard {results.shards[0].number}/{results.shards[0].count}.")
    return said + results.notes


def _cause_and_ways_out(diagnosis: Diagnosis) -> str:
    place = f", at {diagnosis.source}" if diagnosis.source else ""
    cause = diagnosis.blame or f"an edit to {', '.join(diagnosis.edited)}"
    sentences = [f"{diagnosis.subject}: the cause is {cause}{place}."]
    sentences += (way_out_label(way, trouble_label(diagnosis.kind)) for way in best_first(diagnosis.ways_out))
    return " ".join(sentences)
