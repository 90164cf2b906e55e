"""Whether an upgrade is safe."""

from collections.abc import Iterator, Sequence

from torchmatrix.analysis.fault import progress_of
from torchmatrix.records import CellResult, Change, EagerComparison, UpgradeVerdict
from torchmatrix.report.wording import counted, milliseconds, outcome_label, subject

# Medians of one cell move by up to half on a busy machine.
SLOWER_BY = 1.5
LEAST_SLOWDOWN_MS = 1
MOST_REASONS = 5
Pair = tuple[CellResult, CellResult]


def seems_slower(before: CellResult, after: CellResult) -> bool:
    if not before.latency_ms or not after.latency_ms:
        return False
    old, new = before.latency_ms.median, after.latency_ms.median
    return new > SLOWER_BY * old and new - old > LEAST_SLOWDOWN_MS


def judge_upgrade(
    pairs: Sequence[Pair], changes: Sequence[Change], eager: Sequence[EagerComparison], not_run: int
) -> tuple[UpgradeVerdict, list[str]]:
    """The verdict, and what it rests on."""
    harm = [
        f"{counted(count, 'cell')} {verb}."
        for kind, verb in (("broke", "broke"), ("changed", "failed differently"))
        if (count := sum(change.kind == kind for change in changes))
    ]
    harm += [f"The eager outputs of {one.model} shifted: {one.message}" for one in eager if one.outcome == "shifted"]
    gaps = [f"The run stopped early, with {counted(not_run, 'cell')} to go."] * bool(not_run)
    gaps += dict.fromkeys(gap for pair in pairs for gap in _gaps(*pair))
    gaps += [f"The eager outputs of {e.model} were not compared. {e.message}" for e in eager if e.outcome == "unknown"]
    compared = {one.model for one in eager}
    working = [(before, after) for before, after in pairs if _works(before) and _works(after)]
    gaps += [
        f"The eager outputs of {name} were not compared." for name in sorted({b.model for b, _ in working} - compared)
    ]
    if gaps[MOST_REASONS:]:
        gaps[MOST_REASONS:] = [f"And {len(gaps) - MOST_REASONS} more like these."]
    if harm or gaps:
        return "unsafe" if harm else "unknown", harm + gaps
    if not any(_works(after) for _, after in pairs):
        return "unknown", ["No cell works on either side, so nothing was shown to be safe."]
    facts = (
        (sum(after.status == "pass" for _, after in pairs), "passed"),
        (sum(after.status == "converted" for _, after in pairs), "converted, but could not be run here"),
        (sum(after.failed for _, after in pairs), "failed as before"),
        (sum(after.status == "unavailable" for _, after in pairs), "cannot exist on either side"),
    )
    reasons = [f"{counted(count, 'cell')} {words}." for count, words in facts if count]
    return "safe", reasons + ["The models' eager outputs agree across the two sides."] * bool(eager)


def _works(cell: CellResult) -> bool:
    return cell.status in ("pass", "converted")


def _gaps(before: CellResult, after: CellResult) -> Iterator[str]:
    name = subject(after)
    if before.status == "error" or (before.status == "unavailable" and after.status != "unavailable"):
        if after.status != "pass":
            yield f"{name} has nothing to compare with: before, it {outcome_label(before)}."
    elif (
        after.status in ("error", "unverified")
        or (not after.failed and not before.failed and progress_of(after) < progress_of(before))
        or (after.status == "unavailable" and before.status != "unavailable")
    ):
        yield f"{name} was not checked again: it {outcome_label(after)}."
    elif after.required and after.status != "pass":
        yield f"{name} is under `require:`, and {outcome_label(after)}."
    elif before.latency_ms and after.latency_ms and seems_slower(before, after):
        times = f"{milliseconds(before.latency_ms.median)} to {milliseconds(after.latency_ms.median)}"
        yield f"{name} seems slower in two measurements, the last from {times}. That is not confirmed."
