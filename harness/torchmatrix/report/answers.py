"""The question that a run answers, and its answer."""

from collections import Counter
from collections.abc import Sequence

from torchmatrix.analysis.changes import judged_neighbours
from torchmatrix.analysis.slowdowns import is_worrying
from torchmatrix.records import FAILURES, NO_VERDICT, Bisection, Diagnosis, Results
from torchmatrix.report.wording import counted, day

MOST_NAMED = 3


def question(results: Results) -> str:
    if results.bisections:
        return f"Which release of {results.bisections[0].package}?"
    if results.baseline:
        return f"Anything new since the baseline of {day(results.baseline.started)}?"
    return f"Can I upgrade {results.upgrade.title}?" if results.upgrade else "Can I upgrade?"


def reasons(results: Results) -> list[str]:
    """The few sentences below the answer."""
    if not results.upgrade:
        return [bisection.summary for bisection in sorted(results.bisections, key=lambda one: not one.after)]
    known = [diagnosis for diagnosis in results.diagnoses if diagnosis.confirmed and diagnosis.kind != "fixed"]
    moved = ", ".join(f"{name} to {' or '.join(versions)}" for name, versions in results.upgrade.moved.items())
    return (
        [f"It also moves {moved}."] * bool(moved)
        + results.upgrade.reasons
        + list(map(_cause_and_cure, known[:MOST_NAMED]))
    )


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


def answer(results: Results) -> tuple[str, str]:
    """The answer to the question, and its tone. It never claims more than was run."""
    if misused := results.misused:
        return f"Unknown: a mistake in a model file or an option stopped {counted(len(misused), 'cell')}.", "unknown"
    if results.verdict:
        return f"{results.verdict.title()}.", {"safe": "good", "unsafe": "bad", "unknown": "unknown"}[results.verdict]
    if results.bisections:
        return _which_release(results.bisections)
    cells = [cell for cell in results.cells if not cell.context]
    if results.interrupted:
        left = f", with {counted(len(results.not_run), 'cell')} to go" * bool(results.not_run)
        return f"Unknown: the run stopped early{left}.", "unknown"
    lacking = f"{', '.join(results.missing)} did not arrive"
    if bad := _new_since_baseline(results) if results.baseline else _worse_on_newer_versions(results):
        return f"{bad}." + f" Also, {lacking}." * bool(results.missing), "bad"
    if results.missing:
        return f"Unknown: {lacking}.", "unknown"
    if results.baseline:
        return _nothing_new(results)
    if all(cell.status in NO_VERDICT for cell in cells):
        return "Unknown: no cell could be run.", "unknown"
    if unchecked := sum(cell.status in (*NO_VERDICT, "unverified") for cell in cells):
        return f"Unknown: {counted(unchecked, 'cell')} could not be checked. Nothing else newly failed.", "unknown"
    compared = {cell.id for older, newer, _ in judged_neighbours(results.cells) for cell in (older, newer)}
    if alone := sum(cell.failed and cell.id not in compared for cell in cells):
        return (
            f"Unknown: {counted(alone, 'cell')} failed as expected, with no other version to compare with.",
            "unknown",
        )
    converted = sum(cell.status == "converted" for cell in cells)
    failed = sum(cell.failed for cell in cells)
    if caveats := _some((failed, "failed as expected"), (converted, "only converted"), *_doubts(results)):
        return f"Nothing new broke, but {caveats}.", "good"
    return "Yes, to these versions: every cell passed.", "good"


def _cells_by_kind(results: Results) -> Counter[str]:
    return Counter(
        kind for kind, _ in {(change.kind, change.after) for change in results.changes if not change.accepted}
    )


def _worse_on_newer_versions(results: Results) -> str:
    kinds = _cells_by_kind(results)
    differently = "fails differently" if kinds["changed"] == 1 else "fail differently"
    if found := _some((kinds["broke"], "broke"), (kinds["changed"], differently), (kinds["slower"], "got slower")):
        return f"Not without a look: on newer versions, {found}"
    unexpected = sum(cell.unexpected for cell in results.cells)
    return f"Not yet: {counted(unexpected, 'cell')} unexpectedly did not pass" * bool(unexpected)


def _new_since_baseline(results: Results) -> str:
    kinds, red = _cells_by_kind(results), [cell for cell in results.cells if cell.unexpected]
    new = sum(cell.failed and not cell.known and not cell.expected for cell in red)
    found = _some(
        (new, "newly failed"),
        (kinds["lost"], "can no longer be checked"),
        (kinds["slower"], "got slower"),
        (len(red) - new, "under `require:` did not pass"),
    )
    return found and f"Yes: {found}"


def _nothing_new(results: Results) -> tuple[str, str]:
    cells = [cell for cell in results.cells if not cell.context]
    if errors := sum(cell.status == "error" for cell in cells):
        return f"Unknown: {counted(errors, 'cell')} could not be checked. Nothing else newly failed.", "unknown"
    if all(cell.status in NO_VERDICT for cell in cells):
        return "Unknown: no cell could be run.", "unknown"
    if not any(cell.baseline for cell in cells):
        return (
            "Unknown: the baseline has none of these cells. It is of another matrix, or another --machine.",
            "unknown",
        )
    failing = (sum(cell.failed for cell in cells), "failed as accepted or expected")
    caveats = _some(failing, *_doubts(results))
    return f"No, but {caveats}." if caveats else "No.", "good"


def _doubts(results: Results) -> list[tuple[int, str]]:
    slow = {check.after for check in results.speed_checks if is_worrying(check)}
    return [(sum(cell.flaky for cell in results.cells), "proved flaky"), (len(slow), "may be slower")]


def _which_release(bisections: Sequence[Bisection]) -> tuple[str, str]:
    found = [bisection for bisection in bisections if bisection.after]
    spans = dict.fromkeys(
        " or ".join([*one.hidden, str(one.after)]) + " (not confirmed)" * (not one.confirmed) for one in found
    )
    tone = "good" if found and all(one.confirmed for one in found) else "unknown"
    return f"{'; '.join(spans) or 'No flip was found'}.", tone


def _some(*facts: tuple[int, str]) -> str:
    return " and ".join(f"{counted(count, 'cell')} {words}" for count, words in facts if count)
