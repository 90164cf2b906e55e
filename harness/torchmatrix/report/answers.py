"""The sentences that go with a run's answer."""

from torchmatrix.records import FAILURES, Decision, Diagnosis, Results
from torchmatrix.report.wording import MOST_NAMED, counted


def reasons(results: Results, decision: Decision) -> list[str]:
    """The decision's own, and for an upgrade also what else moves and what the diagnoses found."""
    if not results.upgrade:
        return decision.reasons
    known = [diagnosis for diagnosis in results.diagnoses if diagnosis.confirmed and diagnosis.kind != "fixed"]
    moved = ", ".join(f"{name} to {' or '.join(versions)}" for name, versions in results.upgrade.moved.items())
    also = [f"It also moves {moved}."] if moved else []
    return [*also, *decision.reasons, *map(_cause_and_cure, known[:MOST_NAMED])]


def remarks(results: Results) -> list[str]:
    """What else a reader should know, none of which makes a run red."""
    unrun = {entry for cell in results.cells if cell.status == "converted" for entry in cell.listed_under}
    said = [
        f"Entry {entry} under `expected:` no longer fails in this run."
        + " Its cells only converted here, so it may still fail where they run." * (entry in unrun)
        for entry in results.no_longer_failing
    ]
    if results.baseline and (count := results.baseline.not_selected) and not results.missing:
        said.append(f"This run does not select {counted(count, 'cell')} of the baseline.")
    if results.is_a_shard:
        said.append(f"This is only shard {results.shards[0].number}/{results.shards[0].count}.")
    return said + results.notes


def _cause_and_cure(diagnosis: Diagnosis) -> str:
    place = f", at {diagnosis.source}" if diagnosis.source else ""
    ways = [
        f"{way.package} {way.version}" + " (where it fails otherwise)" * (way.status in FAILURES)
        for way in diagnosis.ways_out
    ]
    cure = f" It is gone with {' or '.join(ways)}." if ways else ""
    return f"{diagnosis.subject}: the cause is {diagnosis.blame}{place}.{cure}"
