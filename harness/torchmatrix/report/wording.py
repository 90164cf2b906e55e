"""Results in sentences, shared by the terminal and the HTML page."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from torchmatrix.analysis.signatures import headline
from torchmatrix.records import NO_VERDICT, CellResult, Change, Results, Status

# A shape and a word for each status, so that nothing rests on colour.
STATUSES: dict[Status, tuple[str, str]] = {
    "pass": ("✓", "ran, and matched eager torch on several inputs"),
    "converted": ("◐", "converted, but the runtime cannot run on this machine"),
    "unverified": ("?", "ran, but the reference proves nothing"),
    "mismatch": ("≠", "ran, and gave wrong outputs"),
    "fail": ("✗", "raised an exception"),
    "crash": ("✗", "died on a signal or a limit"),
    "timeout": ("✗", "ran out of time"),
    "unavailable": ("∅", "this combination cannot exist here"),
    "error": ("!", "trouble in torchmatrix or this machine; says nothing of the model"),
}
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
    cells: tuple[CellResult, ...]
    change: Change | None = None

    def __str__(self) -> str:
        return f"{self.subject} {''.join(map(str, self.parts))}"


def backend_label(title: str, options: dict[str, Any]) -> str:
    settings = ", ".join(f"{name} {value}" for name, value in options.items())
    return f"{title} ({settings})" if settings else title


def versions_label(axes: dict[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in axes.items())


def subject(cell: CellResult) -> str:
    return f"{cell.model} on {backend_label(cell.backend_title, cell.options)}"


def milliseconds(value: float) -> str:
    return f"{value / 1000:.3g} s" if value >= 999.5 else f"{value:.3g} ms"


def latency_label(cell: CellResult) -> str:
    if not cell.latency_ms:
        return ""
    ratio = cell.latency_ms.ratio_to_eager
    against = "" if cell.backend == "eager" else f", {ratio:.{0 if ratio >= 10 else 2}f}× eager"  # noqa: RUF001
    return milliseconds(cell.latency_ms.median) + against


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def tally(cells: Iterable[CellResult]) -> str:
    counts = Counter(cell.status for cell in cells if not cell.context)
    return ", ".join(f"{counts[status]} {status}" for status in STATUSES if counts[status]) or "no cells"


def answer(results: Results) -> tuple[str, str]:
    """The answer to "can I upgrade?", and its tone. It never claims more than was run."""
    cells = [cell for cell in results.cells if not cell.context]
    kinds = Counter(change.kind for change in results.changes)
    failing = sum(cell.failed for cell in cells)
    if results.interrupted:
        return (
            f"Unknown: the run stopped early, with {counted(len(results.not_run), 'cell')} to go.",
            "unknown",
        )
    if kinds["broke"] or kinds["changed"]:
        found = [f"{kinds['broke']} broke"] * bool(kinds["broke"])
        found += [f"{kinds['changed']} {'fails' if kinds['changed'] == 1 else 'fail'} differently"] * bool(
            kinds["changed"]
        )
        return f"Not without a look: on newer versions, {' and '.join(found)}.", "bad"
    if unexpected := sum(cell.unexpected for cell in cells):
        return f"Not yet: {counted(unexpected, 'cell')} unexpectedly did not pass.", "bad"
    if all(cell.status in NO_VERDICT for cell in cells):
        return "Unknown: no cell could be run.", "unknown"
    if unchecked := sum(cell.status in (*NO_VERDICT, "unverified") for cell in cells):
        return (
            f"Unknown for {counted(unchecked, 'cell')} that could not be checked; nothing else broke.",
            "unknown",
        )
    caveats = [counted(failing, "known failure")] * bool(failing)
    converted = sum(cell.status == "converted" for cell in cells)
    caveats += [f"{counted(converted, 'cell')} converted but not run"] * bool(converted)
    if caveats:
        return f"Nothing new broke, with {' and '.join(caveats)}.", "good"
    return "Yes, to the versions below: every cell passed.", "good"


def sentences(results: Results) -> list[Sentence]:
    """What a reader has to know, worst first."""
    by_id = {cell.id: cell for cell in results.cells}
    changes = [_of_change(change, by_id[change.before], by_id[change.after]) for change in results.changes]
    told = {change.after for change in results.changes if change.kind != "fixed"}
    rest = [cell for cell in results.cells if not cell.context and cell.id not in told]
    return [
        *(sentence for sentence in changes if sentence.kind != "fixed"),
        *_by_cause("broke", "Fails", [cell for cell in rest if cell.unexpected and cell.failed]),
        *_by_cause("broke", "Required", [cell for cell in rest if cell.unexpected and not cell.failed]),
        *(
            sentence
            for status in ("error", "unverified", "unavailable")
            for sentence in _by_cause(
                "unknown", status.title(), [c for c in rest if c.status == status and not c.unexpected]
            )
        ),
        *(sentence for sentence in changes if sentence.kind == "fixed"),
    ]


def _state(cell: CellResult) -> str | Quote:
    if cell.failed:
        return Quote(headline(cell.message or cell.status))
    return {"pass": "passing", "converted": "converting"}.get(cell.status, cell.status)


def _of_change(change: Change, before: CellResult, after: CellResult) -> Sentence:
    def on(cell: CellResult) -> str:
        return f" ({change.axis} {cell.axes[change.axis]})"

    level = {name: version for name, version in after.axes.items() if before.axes.get(name) == version}
    ending = f", with {versions_label(level)}." if level else "."
    parts = ("went from ", _state(before), on(before), " to ", _state(after), on(after), ending)
    return Sentence(change.kind, _LABELS[change.kind], subject(after), parts, (before, after), change)


def _by_cause(kind: str, label: str, cells: list[CellResult]) -> list[Sentence]:
    groups: dict[object, list[CellResult]] = {}
    for cell in cells:
        groups.setdefault((cell.status, cell.signature or cell.message), []).append(cell)
    found = []
    for first, *others in groups.values():
        more = f" and {counted(len(others), 'more cell')}" if others else ""
        parts = (f"({versions_label(first.axes)}){more}: ", Quote(headline(first.message or first.status)))
        found.append(Sentence(kind, label, subject(first), parts, (first, *others)))
    return found
