"""What a reader has to know about a run, in sentences."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from torchmatrix.analysis.signatures import headline
from torchmatrix.analysis.slowdowns import is_worrying
from torchmatrix.records import BASELINE, NO_VERDICT, CellResult, Change, Differences, Results, Trend
from torchmatrix.report.wording import (
    backend_label,
    counted,
    day,
    ratio_label,
    speed_label,
    stack_label,
    versions_label,
)

MOST_NAMED = 3
_LABELS = {
    "broke": "Broke",
    "changed": "Fails differently",
    "lost": "Lost",
    "slower": "Slower",
    "fixed": "Fixed",
    "faster": "Faster",
}
_GOOD = ("fixed", "faster")


@dataclass(frozen=True)
class Quote:
    """An error's own words within a sentence."""

    text: str

    def __str__(self) -> str:
        return f"“{self.text}”"


@dataclass(frozen=True)
class Sentence:
    kind: str
    label: str
    subject: str
    parts: tuple[str | Quote, ...]
    cell: CellResult  # the first of those that it speaks of
    change: Change | None = None
    count: int = 1

    def __str__(self) -> str:
        return f"{self.subject} {''.join(map(str, self.parts))}"


def sentences(results: Results) -> list[Sentence]:
    """Worst first, and one for each cause."""
    if results.bisections:
        return []
    new = [change for change in results.changes if not change.accepted]
    since_baseline = {_topic(change) for change in new if change.axis == BASELINE}
    new = [change for change in new if change.axis == BASELINE or _topic(change) not in since_baseline]
    changes = _of_changes(new, results)
    told = {change.after for change in new if change.kind not in _GOOD and not change.speed}
    rest = [cell for cell in results.cells if (cell.status in NO_VERDICT or not cell.context) and cell.id not in told]
    found = [sentence for sentence in changes if sentence.kind not in _GOOD]
    found += _by_cause("broke", "Fails", [cell for cell in rest if cell.unexpected and cell.failed])
    found += _by_cause("broke", "Required", [cell for cell in rest if cell.unexpected and not cell.failed])
    for status in ("error", "unverified", "unavailable"):
        # A baseline has made a cell's lack of a verdict known, unless it is our own trouble.
        cells = [
            c
            for c in rest
            if c.status == status and not c.unexpected and (status == "error" or c.status_in_baseline != status)
        ]
        found += _by_cause("unknown", status.title(), cells)
    return [*found, *_of_doubts(results), *(sentence for sentence in changes if sentence.kind in _GOOD)]


def old_failures(results: Results) -> list[Sentence]:
    """One for each cause among the failures that leave the run green."""
    quiet = [cell for cell in results.cells if cell.failed and not cell.unexpected and not cell.context]
    expected = _by_cause("same", "Expected", [cell for cell in quiet if cell.expected])
    return expected + _by_cause("same", "Known", [cell for cell in quiet if not cell.expected])


def _topic(change: Change) -> object:
    return change.after, change.speed and change.kind


def _listed(names: Iterable[str], noun: str, joint: str = ", ") -> str:
    *others, last = distinct = list(dict.fromkeys(names))
    if len(distinct) > MOST_NAMED:
        return counted(len(distinct), noun)
    return f"{joint.join(others)} and {last}" if others else last


def _subject(cells: Sequence[CellResult]) -> str:
    backends = _listed((backend_label(cell.backend_title, cell.options, cell.place) for cell in cells), "back end")
    return f"{_listed((cell.model for cell in cells), 'model')} on {backends}"


def _state(cell: CellResult) -> str | Quote:
    if cell.failed:
        return Quote(headline(cell.message or cell.status))
    return {"pass": "passing", "converted": "converting"}.get(cell.status, cell.status)


def _of_changes(changes: Sequence[Change], results: Results) -> list[Sentence]:
    by_id = results.by_id
    groups: dict[object, list[Change]] = {}
    for change in changes:
        ends = [by_id[change.before], by_id[change.after]]
        # The figures of a mismatch or a timing are its model's own.
        own = (change.speed or "mismatch" in (end.status for end in ends)) and ends[0].model
        # Against a clock each environment has figures of its own to tell, and against a baseline what has moved.
        moved = change.axis == BASELINE and (change.packages, change.edited)
        apart = (ends[1].line[1:], ends[1].axes) if change.speed else moved
        level = _level(ends)
        cause = [(c.status, c.signature, c.environment, [v for v in c.axes.items() if v[0] not in level]) for c in ends]
        groups.setdefault(str([change.kind, own, apart, cause]), []).append(change)
    found = []
    for group in groups.values():
        change, cells = group[0], [by_id[change.after] for change in group]
        tell = _since_baseline if change.axis == BASELINE else _between_versions
        parts = (
            *tell(cells, by_id[change.before], cells[0], change),
            _since(results.history.get(change.after), change),
        )
        found.append(Sentence(change.kind, _LABELS[change.kind], _subject(cells), parts, cells[0], change, len(cells)))
    return found


def _level(cells: Sequence[CellResult]) -> dict[str, str]:
    return {name: version for name, version in cells[0].axes.items() if all(c.axes.get(name) == version for c in cells)}


def _between_versions(
    group: Sequence[CellResult], before: CellResult, after: CellResult, change: Change
) -> tuple[str | Quote, ...]:
    level = _level([before, after])
    old, new = (
        stack_label({n: v for n, v in cell.axes.items() if n not in level}, cell.environment)
        for cell in (before, after)
    )
    others = [versions_label({n: v for n, v in cell.axes.items() if n in level}) for cell in group]
    rest = f", with {_listed(others, 'setting', '; ')}" * all(others) + _ending(group, others)
    if change.speed:
        return (f"from {old or 'before'} to {new}: {speed_label(change.speed)}", rest)
    return "went from ", _state(before), f" ({old or 'before'})", " to ", _state(after), f" ({new})", rest


def _ending(group: Sequence[CellResult], stacks: Sequence[str]) -> str:
    combinations = len({c.model for c in group}) * len({c.line[1:] for c in group}) * len(set(stacks))
    return f", in {len(group)} of those cells." if len(group) < combinations else "."


def _since_baseline(
    group: Sequence[CellResult], before: CellResult, after: CellResult, change: Change
) -> tuple[str | Quote, ...]:
    stacks = [stack_label(cell.requested, cell.environment) for cell in group]
    where = f"({_listed(stacks, 'version', '; ')})"
    edited = f"{_listed(change.edited, 'file')} changed, and " if change.edited else ""
    moved = f" Since the baseline, {edited}{_moves(change.packages, after)}." if after.packages else ""
    if change.speed:
        return f"{where}: {speed_label(change.speed)}.", moved
    why = (": ", Quote(headline(after.message))) if change.kind == "lost" and after.message else ()
    return f"{where} went from ", _state(before), " to ", _state(after), *why, _ending(group, stacks), moved


def _moves(packages: Differences, cell: CellResult) -> str:
    """The likeliest causes first: what was asked for by name, and the back end."""
    names = sorted(
        packages, key=lambda name: (name not in cell.requested, cell.backend not in name, not all(packages[name]))
    )
    moves = [f"{name} {packages[name][0] or 'absent'} → {packages[name][1] or 'absent'}" for name in names[:MOST_NAMED]]
    more = f" and {len(names) - MOST_NAMED} more" * bool(names[MOST_NAMED:])
    return ", ".join(moves) + more if moves else "no package has changed"


def _since(trend: Trend | None, change: Change) -> str:
    lasting = trend and trend.first_bad and trend.first_bad < trend.spans[-1].last
    return (
        f" First seen on {day(trend.first_bad)}." if trend and trend.first_bad and lasting and not change.speed else ""
    )


def _of_doubts(results: Results) -> Iterator[Sentence]:
    by_id = results.by_id
    for cell in (cell for cell in results.cells if cell.flaky):
        where, first = f"({stack_label(cell.axes, cell.environment)}) ", cell.other_attempt
        parts: tuple[str | Quote, ...] = (where, "has a failure that comes and goes among the same packages.")
        if first:
            parts = (
                where,
                "went from ",
                Quote(headline(first.message or first.status)),
                " to ",
                _state(cell),
                " when retried.",
            )
        yield Sentence("unknown", "Flaky", _subject([cell]), parts, cell)
    for check in filter(is_worrying, results.speed_checks) if not results.upgrade else ():
        cell, ratio = by_id[check.after], ratio_label(check.ratio or check.stored_ratio)
        what = "its first call" if check.measure == "first_call" else "a call"
        said = (
            f"({stack_label(cell.axes, cell.environment)}): {what} seems to take {ratio} as long, but {check.reason}."
        )
        yield Sentence("unknown", "Unconfirmed", _subject([cell]), (said,), cell)


def _by_cause(kind: str, label: str, cells: list[CellResult]) -> list[Sentence]:
    groups: dict[object, list[CellResult]] = {}
    for cell in cells:
        cause = cell.message if cell.status == "mismatch" else cell.signature or cell.message
        groups.setdefault((cell.status, cause), []).append(cell)
    found = []
    for group in groups.values():
        where = _listed((stack_label(cell.axes, cell.environment) for cell in group), "version", "; ")
        count = f"{len(group)} cells, " if len(group) > 1 else ""
        parts = (f"({count}{where}): ", Quote(headline(group[0].message or group[0].status)))
        found.append(Sentence(kind, label, _subject(group), parts, group[0], count=len(group)))
    return found
