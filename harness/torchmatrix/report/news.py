"""What a reader has to know about a run, in sentences."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from torchmatrix.analysis.neighbours import neighbours
from torchmatrix.analysis.signatures import headline
from torchmatrix.records import FAILURES, NO_VERDICT, Bisection, CellResult, Change, Diagnosis, Results
from torchmatrix.report.wording import backend_label, counted, stack_label, versions_label

MOST_NAMED = 3
_LABELS = {"broke": "Broke", "changed": "Fails differently", "fixed": "Fixed"}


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

    def __str__(self) -> str:
        return f"{self.subject} {''.join(map(str, self.parts))}"


def question(results: Results) -> str:
    if results.bisections:
        return f"Which release of {results.bisections[0].package}?"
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
    if results.verdict:
        return f"{results.verdict.title()}.", {"safe": "good", "unsafe": "bad", "unknown": "unknown"}[results.verdict]
    if results.bisections:
        return _which_release(results.bisections)
    cells = [cell for cell in results.cells if not cell.context]
    kinds = Counter(change.kind for change in results.changes)
    if results.interrupted:
        return f"Unknown: the run stopped early, with {counted(len(results.not_run), 'cell')} to go.", "unknown"
    if kinds["broke"] or kinds["changed"]:
        verb = "fails" if kinds["changed"] == 1 else "fail"
        found = _some((kinds["broke"], "broke"), (kinds["changed"], f"{verb} differently"))
        return f"Not without a look: on newer versions, {found}.", "bad"
    if unexpected := sum(cell.unexpected for cell in cells):
        return f"Not yet: {counted(unexpected, 'cell')} unexpectedly did not pass.", "bad"
    if all(cell.status in NO_VERDICT for cell in cells):
        return "Unknown: no cell could be run.", "unknown"
    if unchecked := sum(cell.status in (*NO_VERDICT, "unverified") for cell in cells):
        return f"Unknown: {counted(unchecked, 'cell')} could not be checked. Nothing else newly failed.", "unknown"
    judged = [cell for cell in results.cells if cell.status not in NO_VERDICT]
    compared = {cell.id for older, newer, _ in neighbours(judged) for cell in (older, newer)}
    if alone := sum(cell.failed and cell.id not in compared for cell in cells):
        return (
            f"Unknown: {counted(alone, 'cell')} failed as expected, with no other version to compare with.",
            "unknown",
        )
    converted = sum(cell.status == "converted" for cell in cells)
    if caveats := _some((sum(cell.failed for cell in cells), "failed as expected"), (converted, "only converted")):
        return f"Nothing new broke, but {caveats}.", "good"
    return "Yes, to the versions below: every cell passed.", "good"


def sentences(results: Results) -> list[Sentence]:
    """Worst first, and one for each cause."""
    if results.bisections:
        return []
    changes = _of_changes(results)
    told = {change.after for change in results.changes if change.kind != "fixed"}
    rest = [cell for cell in results.cells if (cell.status in NO_VERDICT or not cell.context) and cell.id not in told]
    found = [sentence for sentence in changes if sentence.kind != "fixed"]
    found += _by_cause("broke", "Fails", [cell for cell in rest if cell.unexpected and cell.failed])
    found += _by_cause("broke", "Required", [cell for cell in rest if cell.unexpected and not cell.failed])
    for status in ("error", "unverified", "unavailable"):
        found += _by_cause("unknown", status.title(), [c for c in rest if c.status == status and not c.unexpected])
    return found + [sentence for sentence in changes if sentence.kind == "fixed"]


def _which_release(bisections: Sequence[Bisection]) -> tuple[str, str]:
    found = [bisection for bisection in bisections if bisection.after]
    spans = dict.fromkeys(
        " or ".join([*one.hidden, str(one.after)]) + " (not confirmed)" * (not one.confirmed) for one in found
    )
    tone = "good" if found and all(one.confirmed for one in found) else "unknown"
    return f"{'; '.join(spans) or 'No flip was found'}.", tone


def _some(*facts: tuple[int, str]) -> str:
    return " and ".join(f"{counted(count, 'cell')} {words}" for count, words in facts if count)


def _listed(names: Iterable[str], noun: str, joint: str = ", ") -> str:
    *others, last = distinct = list(dict.fromkeys(names))
    if len(distinct) > MOST_NAMED:
        return counted(len(distinct), noun)
    return f"{joint.join(others)} and {last}" if others else last


def _subject(cells: Sequence[CellResult]) -> str:
    backends = _listed((backend_label(cell.backend_title, cell.options, cell.target) for cell in cells), "back end")
    return f"{_listed((cell.model for cell in cells), 'model')} on {backends}"


def _state(cell: CellResult) -> str | Quote:
    if cell.failed:
        return Quote(headline(cell.message or cell.status))
    return {"pass": "passing", "converted": "converting"}.get(cell.status, cell.status)


def _of_changes(results: Results) -> list[Sentence]:
    by_id = {cell.id: cell for cell in results.cells}
    groups: dict[object, list[Change]] = {}
    for change in results.changes:
        ends = [by_id[change.before], by_id[change.after]]
        # A mismatch's figures are its model's own.
        cause = [
            (c.status, c.signature, c.status == "mismatch" and c.model, c.line[1:], c.axes, c.environment) for c in ends
        ]
        groups.setdefault(str(cause), []).append(change)
    found = []
    for changes in groups.values():
        change, cells = changes[0], [by_id[change.after] for change in changes]
        before, after = by_id[change.before], cells[0]
        level = {name: version for name, version in after.axes.items() if before.axes.get(name) == version}
        old, new = (
            stack_label({n: v for n, v in cell.axes.items() if n not in level}, cell.environment)
            for cell in (before, after)
        )
        parts = (
            *("went from ", _state(before), f" ({old or 'before'})", " to ", _state(after), f" ({new})"),
            f", with {versions_label(level)}." if level else ".",
        )
        found.append(Sentence(change.kind, _LABELS[change.kind], _subject(cells), parts, after, change))
    return found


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
        found.append(Sentence(kind, label, _subject(group), parts, group[0]))
    return found
