"""Earlier releases judged a new fault on an edge input, but did not list it among a run's changes."""

from torchmatrix.compare.changes import changes_between, differences, judged_neighbours, worst_first
from torchmatrix.judge.wording import WORSE
from torchmatrix.records.cell import CellResult
from torchmatrix.records.outcome import EDGE_INPUT
from torchmatrix.records.results import Results


def complete_changes(results: Results) -> None:
    """Or such a run would turn green when its report is written again."""
    if not any(change.kind == EDGE_INPUT for change in results.changes):
        missing = [change for change in changes_between(_judged_pairs(results)) if change.kind == EDGE_INPUT]
        results.changes = worst_first([*results.changes, *missing]) if missing else results.changes


def _judged_pairs(results: Results) -> list[tuple[CellResult, CellResult, str]]:
    """With a baseline, those releases did not look at edge inputs."""
    if results.upgrade:
        by_id = results.by_id
        pairs = [(by_id[before], by_id[after]) for before, after in results.upgrade.pairs]
        return [(old, new, next(iter(differences(old.axes, new.axes)), "lock")) for old, new in pairs]
    if results.baseline or not results.is_a_plain_run:
        return []
    pairs_of_versions = judged_neighbours(results.cells)
    if results.decision and WORSE["edge-input"] in results.decision.answer:
        return [(_as_if_compared(old, new), new, axis) for old, new, axis in pairs_of_versions]
    return pairs_of_versions


def _as_if_compared(old: CellResult, new: CellResult) -> CellResult:
    """To those releases a fault was new if the older cell ran at all, even on no edge input."""
    tried = [finding.input for finding in new.findings if finding.input]
    return old.model_copy(update={"edge_inputs": tried}) if old.execution else old
