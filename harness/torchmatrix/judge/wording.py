"""Names and figures, shared by the terminal and the HTML page."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from statistics import median
from typing import Any, get_args

from packaging.version import Version

from torchmatrix.core.packages import runtime_axis
from torchmatrix.judge.paired_drop import points_lost
from torchmatrix.judge.signatures import headline
from torchmatrix.judge.suites import tally_of
from torchmatrix.records.cell import CellResult, Trial
from torchmatrix.records.changes import Change, ChangeKind, Differences, Figures, SpeedCheck
from torchmatrix.records.diagnoses import Diagnosis, Statement, Topic, WayOut
from torchmatrix.records.fixes import Fix, FixStep, options_set_by
from torchmatrix.records.outcome import FAILURES, Accuracy, Outcome, Status
from torchmatrix.records.results import Results
from torchmatrix.records.suites import PYTEST, TestResult

MOST_NAMED = 3
# A shape and a word for each status, so that nothing rests on colour.
STATUSES: dict[Status, tuple[str, str]] = {
    "pass": ("✓", "ran, and matched eager torch, or its other reference, on several inputs"),
    "converted": ("◐", "converted, but the runtime cannot run on this machine"),
    "unverified": ("?", "ran, but these outputs could not reveal a wrong result"),
    "mismatch": ("≠", "ran, and gave wrong outputs"),
    "fail": ("✗", "raised an exception"),
    "crash": ("✗", "died on a signal or a limit"),
    "timeout": ("✗", "ran out of time"),
    "unavailable": ("∅", "this combination cannot exist here"),
    "error": ("!", "trouble in torchmatrix or this machine; says nothing of the model"),
}
METRICS = {
    "top1": "Top-1 accuracy",
    "top5": "Top-5 accuracy",
    "agreement": "Agreement with eager torch",
    "cosine": "Cosine similarity to eager torch",
    "detections": "The share of matched detections",
    "snr": "The signal-to-noise ratio",
    "custom": "The score from metric()",
}
# What a cell did, and what a diagnosis calls that.
REGRESSED: dict[str, tuple[str, str]] = {
    "less-accurate": ("got less accurate", "fall in accuracy"),
    "larger": ("got larger", "growth in size"),
    "more-memory": ("took more memory", "growth in memory"),
}
# What some cells did, for each kind of change that is one for the worse.
WORSE: dict[ChangeKind, str] = {
    "broke": "broke",
    "changed": "failed differently",
    "edge-input": "got an edge input wrong",
    "lost": "lost a check",
    "less-accurate": REGRESSED["less-accurate"][0],
    "larger": REGRESSED["larger"][0],
    "more-memory": REGRESSED["more-memory"][0],
    "slower": "got slower",
}
# What one test did, and what several did.
_OF_TESTS = {
    "broke": ("newly fails", "newly fail"),
    "changed": ("fails differently", "fail differently"),
    "fixed": ("passes again", "pass again"),
    "lost": ("is now skipped, xfailed or not collected", "are now skipped, xfailed or not collected"),
    "no-verdict": ("has no verdict", "have no verdict"),
    "no-earlier-verdict": ("fails, and had no steady verdict before", "fail, and had no steady verdict before"),
    "never-checked": ("cannot be imported on either side", "cannot be imported on either side"),
    "at-a-limit": ("hits the time or memory limit on both sides", "hit the time or memory limit on both sides"),
}
SHOWS = {True: "yes", False: "no", None: "cannot tell"}
EXECUTIONS = {
    "native": "The back end's own runtime, on real hardware",
    "emulated": "The back end's own runtime, on emulated hardware, which is not timed",
    "evaluated": "torchmatrix, op by op from the saved program, and not the back end's own runtime",
}


def backend_label(title: str, options: dict[str, Any], target: str, precision: str | None = "float32") -> str:
    """`precision` is shown unless an option sets it. None is for an artifact that has not been opened yet."""
    if precision and "precision" not in options and title != PYTEST:
        options = dict(sorted((options | {"precision": precision}).items()))
    settings = ", ".join(_setting_label(name, value) for name, value in options.items())
    label = f"{title} ({settings})" if settings else title
    return label if target == "cpu" else f"{label} @ {target}"


def backend_of(cell: CellResult, place: str | None = None) -> str:
    return backend_label(cell.backend_title, cell.options, place or cell.place, cell.precision or "float32")


def versions_label(axes: dict[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in axes.items())


def stack_label(axes: dict[str, str], environment: str | None) -> str:
    return versions_label(axes) + (f" in {environment}" if environment else "")


def shown_versions(cell: CellResult) -> dict[str, str]:
    """A cell's axes, and the back end's version, which a date may have chosen."""
    name = cell.backend_package
    is_shown = name and name in cell.packages and runtime_axis(name) not in cell.axes
    return cell.axes | {name: cell.packages[name]} if name and is_shown else cell.axes


def versions_of(cell: CellResult) -> str:
    return stack_label(shown_versions(cell), cell.origin)


def moved_label(moved: Differences) -> str:
    """The other packages that had to change with a version, worded to follow it."""
    return f" (with {versions_label({name: str(new) for name, (_, new) in moved.items()})})" if moved else ""


def outcome_label(outcome: Outcome | Trial | WayOut) -> str:
    """What happened, worded to follow "the model"."""
    said = headline(outcome.message or outcome.status)
    if outcome.status in FAILURES:
        return f"stops at “{said.rstrip('.')}”" if outcome.status != "mismatch" else f"gives wrong outputs (“{said}”)"
    if outcome.status == "converted" and (gap := re.search("Not evaluated.*|Evaluating it.*", outcome.message or "")):
        return f"converts (“{gap[0].rstrip('.')}”)"
    return {"pass": "passes", "converted": "converts"}.get(outcome.status, f"is {outcome.status} (“{said}”)")


def trouble_label(kind: str | None) -> str:
    """What a diagnosis of that kind follows."""
    return REGRESSED[kind][1] if kind in REGRESSED else "failure"


def noun_of(diagnosis: Diagnosis) -> str:
    """What a diagnosis runs, worded to come before `outcome_label`."""
    return "the test" if diagnosis.tests else "the model"


def way_out_label(way: WayOut, trouble: str, noun: str) -> str:
    release = f"{way.package} {way.version}"
    if not way.going_back:
        then = f"but {noun} then" if way.status in FAILURES else f"and {noun}"
        return f"{release}{moved_label(way.moved)} fixes this {trouble}, {then} {outcome_label(way)}."
    moves = [_move_label(name, str(old), str(new)) for name, (old, new) in way.moved.items()]
    also = f" It also takes {' and '.join(moves)}." if moves else ""
    return (
        f"Going back to {release} avoids this {trouble}, while you stay there.{also} There {noun} {outcome_label(way)}."
    )


def _move_label(package: str, old: str, new: str) -> str:
    return f"{package} back to {new}" if Version(new) < Version(old) else f"{package} to {new}"


def steps_label(steps: Sequence[FixStep]) -> str:
    """What a fix changes, as in `opset 16, rewrites hypot+roll, transformers 4.57.6`."""
    changes = dict(sorted(options_set_by(steps).items())) | {
        name: version for step in steps for name, version in step.pins.items()
    }
    return ", ".join(_setting_label(name, value) for name, value in changes.items())


def _setting_label(name: str, value: Any) -> str:
    if value is None:
        return f"no {name}"
    return name if value is True else f"{name} {'+'.join(value) if isinstance(value, list) else value}"


def best_first(ways: Iterable[WayOut]) -> list[WayOut]:
    return sorted(ways, key=lambda way: (way.going_back, way.status in FAILURES))


def in_order(diagnosis: Diagnosis) -> list[Statement]:
    """The statements by topic. Among the ways out, fixes come first, then fruitless searches, then going back."""
    ways = {way.release: way for way in diagnosis.ways_out}

    def place(statement: Statement) -> tuple[int, bool, bool]:
        way = ways.get(statement.release or "")
        return get_args(Topic).index(statement.topic), bool(way and way.going_back), not way or way.status in FAILURES

    return sorted(diagnosis.statements, key=place)


def marks(cell: CellResult) -> list[str]:
    how: list[str] = [cell.execution] if cell.execution and cell.execution != "native" else []
    how += [f"with a fix: {steps_label(cell.fix)}"] if cell.fix else []
    how += ["over budget"] if cell.over_budget else []
    return [*how, *(name for name in ("expected", "known", "flaky", "context") if getattr(cell, name))]


def delegate_of(cell: CellResult) -> str:
    """What runs the share of its ops that is `delegated_share`."""
    return str(cell.options.get("provider", "XNNPACK")).replace("webgpu", "WebGPU")


def hardware_label(ran_on: dict[str, str]) -> str:
    prefixes = {"python": "Python ", "driver": "driver ", "capability": "compute capability "}
    prefixes |= {"compute_units": "compute units ", "compute_devices": "devices "}
    return "; ".join(prefixes.get(name, "") + text for name, text in ran_on.items())


def subject(cell: CellResult) -> str:
    return f"{cell.model} on {backend_of(cell)}"


def diagnosis_title(diagnosis: Diagnosis, results: Results) -> str:
    """Its subject, with its versions if another diagnosis has the same subject."""
    has_a_namesake = sum(other.subject == diagnosis.subject for other in results.diagnoses) > 1
    cell = results.by_id.get(diagnosis.cell) if has_a_namesake else None
    return f"{diagnosis.subject}, {versions_of(cell)}" if cell else diagnosis.subject


def entry_heading(fix: Fix) -> str:
    return "Written to the matrix file:" if fix.applied else "Add this to the matrix file, under the key `fixes`:"


def milliseconds(value: float) -> str:
    return f"{value / 1000:.3g} s" if value >= 999.5 else f"{value:.3g} ms"


def latency_label(cell: CellResult) -> str:
    if not cell.latency_ms:
        return ""
    ratio = cell.latency_ms.ratio_to_eager
    against = "" if cell.backend == "eager" or ratio is None else f", {_ratio_digits(ratio)}× eager"  # noqa: RUF001
    return milliseconds(cell.latency_ms.median) + against


def _ratio_digits(ratio: float) -> str:
    """The ratio with at least two significant digits."""
    if ratio >= 10:
        return f"{ratio:.0f}"
    return f"{ratio:.2f}" if ratio >= 0.1 else f"{ratio:.2g}"


def score_label(score: float) -> str:
    return f"{100 * score:.1f}%" if 0 <= score <= 1 else f"{score:.4g}"


def points(value: float) -> str:
    return f"{round(value, 1):g} point{'' if round(value, 1) == 1 else 's'}"


def interval_label(low: float, high: float) -> str:
    """Rounded as results.json has it first, so that a message and the page agree."""
    return f"95% interval {round(low, 2):z.1f} to {round(high, 2):z.1f}"


def bytes_label(count: float) -> str:
    unit, size = next(
        ((unit, size) for unit, size in (("GB", 1e9), ("MB", 1e6)) if count >= 0.9995 * size), ("KB", 1e3)
    )
    return f"{count / size:.3g} {unit}"


def figure_label(value: float, unit: str) -> str:
    if unit == "score":
        return score_label(value)
    if unit == "ms":
        return milliseconds(value)
    return f"{value:.1f} dB" if unit == "dB" else bytes_label(value if unit == "bytes" else value * 1e6)


def figures_label(figures: Figures) -> str:
    before, after = (figure_label(value, figures.unit) for value in (figures.before, figures.after))
    if figures.unit == "score":
        return f"its score fell by {points(points_lost(figures.before, figures.after))}, from {before} to {after}"
    if figures.unit == "dB":
        return f"its signal-to-noise ratio fell from {before} to {after}"
    ratio = figures.after / figures.before if figures.before else 0
    growth = f" ({ratio:.{0 if ratio >= 10 else 2}f} times)" if ratio else ""
    return f"{'the artifact' if figures.unit == 'bytes' else 'peak memory'} grew from {before} to {after}{growth}"


def accuracy_label(accuracy: Accuracy) -> str:
    if accuracy.value is None:
        return "" if accuracy.snr_db is None else f"SNR {accuracy.snr_db:.0f} dB"
    return f"{accuracy.metric} {score_label(accuracy.value)}"


def trial_figure(trial: Trial, kind: str | None) -> str:
    """The trial's figure that a diagnosis of that kind follows."""
    if kind == "larger" and trial.artifact_bytes:
        return bytes_label(trial.artifact_bytes)
    if kind == "more-memory" and trial.peak_memory_mb:
        return figure_label(trial.peak_memory_mb, "MB")
    return accuracy_label(trial.accuracy) if kind == "less-accurate" and trial.accuracy else ""


def change_label(change: Change) -> str | None:
    """What changed, worded to follow a colon. None if the two cells' own messages say it."""
    if change.figures:
        elsewhere = ", which other hardware may explain" if change.fact == "less-accurate-elsewhere" else ""
        return figures_label(change.figures) + elsewhere
    if change.speed:
        return speed_label(change.speed)
    if change.names and not change.fact and change.kind in _OF_TESTS:
        return tests_label(change.kind, change.names)
    labels = {
        "edge-input": f"it is newly wrong with {' and with '.join(change.names)}",
        "output-dropped": f"the artifact no longer returns {', '.join(change.names)}",
        "unscored": "it is no longer scored on its data set",
        "own-export-dropped": "it is checked with the built-in export, and no longer with your own",
    }
    return labels.get(change.fact or change.kind)


def deeds_label(kinds: Iterable[str]) -> str:
    """All that one cell did for the worse."""
    own = set(kinds)
    return " and ".join(verb for kind, verb in WORSE.items() if kind in own)


def tests_label(kind: str, ids: Sequence[str]) -> str:
    """What some tests did, for a kind of fact about them."""
    one, several = _OF_TESTS[kind]
    more = f" and {len(ids) - MOST_NAMED} more" if ids[MOST_NAMED:] else ""
    return f"{', '.join(ids[:MOST_NAMED])}{more} {several if ids[1:] else one}"


def tests_in_order(cell: CellResult) -> list[TestResult]:
    """The worst first."""
    return sorted(
        cell.tests, key=lambda t: (not t.fails_newly, not t.failed, t.status != "error", not t.flaky, t.passed)
    )


def status_of_test(test: TestResult) -> str:
    """Its status, with what else there is to know of it."""
    marks = {
        "on import": test.scope == "module",
        "expected": test.expected is not None,
        "known": test.known,
        "flaky": test.flaky,
        "only after other tests": test.needs_others,
    }
    said = ", ".join(name for name, holds in marks.items() if holds)
    return f"{test.status} ({said})" if said else test.status


def overrun_label(cell: CellResult) -> str:
    """Which budgets a cell exceeds, worded to follow a colon."""
    labels: dict[str, tuple[str, Callable[[float], str]]] = {
        "size_mb": ("the artifact takes {}, and its budget is {}", lambda mb: figure_label(mb, "MB")),
        "memory_mb": ("peak memory is {}, and its budget is {}", lambda mb: figure_label(mb, "MB")),
        "latency_ms": ("a call takes {}, and its budget is {}", milliseconds),
        "accuracy": ("its score is {}, and its budget asks for {}", score_label),
    }
    said = []
    for name in cell.over_budget:
        sentence, label = labels[name]
        figure, limit = cell.budgeted[name] or 0, cell.budget[name]
        amount = (
            f"{points(points_lost(limit, figure))} short" if name == "accuracy" else f"{label(figure - limit)} over"
        )
        said.append(f"{sentence.format(label(figure), label(limit))} ({amount})")
    return "; ".join(said)


def ratio_label(ratio: float) -> str:
    return f"{ratio:.2f}×"  # noqa: RUF001


def speed_label(check: SpeedCheck) -> str:
    what = "the first call" if check.measure == "first_call" else "a call"
    before, ratio = median(check.before_ms), check.ratio or 1
    # The ratio is taken within each round. The median of the other side's own rounds has the machine's drift in it.
    times = f"{milliseconds(before)} → {milliseconds(before * ratio)}"
    return f"{what} takes {ratio_label(ratio)} as long ({times}, {len(check.before_ms)} rounds each)"


def day(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d}"


def status_label(cell: CellResult) -> str:
    return f"{STATUSES[cell.status][0]} {cell.status}" + (f" at {cell.stage}" if cell.failed else "")


def detail(cell: CellResult) -> str:
    if cell.tests:
        return tally_of(cell.tests)
    if cell.failed:
        return f"at {cell.stage}"
    return ", ".join(filter(None, [latency_label(cell), accuracy_label(cell.accuracy) if cell.accuracy else ""]))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def listed(names: Iterable[str], noun: str, joint: str = ", ") -> str:
    *others, last = distinct = list(dict.fromkeys(names))
    if len(distinct) > MOST_NAMED:
        return counted(len(distinct), noun)
    if joint != ", " and any("," in name for name in distinct):  # "a, b and c, d" would read as three
        return joint.join(distinct)
    return f"{joint.join(others)} and {last}" if others else last


def tally(cells: Iterable[CellResult]) -> str:
    counts = Counter(cell.status for cell in cells if not cell.context)
    return ", ".join(f"{counts[status]} {status}" for status in STATUSES if counts[status]) or "no cells"
