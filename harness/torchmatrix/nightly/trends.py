"""What the history says of each cell."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence

from torchmatrix.analysis.changes import differences
from torchmatrix.nightly.history import History, PastRun, Sighting
from torchmatrix.records import FAILURES, NO_VERDICT, CellResult, Results, Span, Trend

RUNS_SHOWN = 90
RUNS_FOR_FLAKINESS = 14
Series = list[tuple[PastRun, Sighting]]


def add_history(results: Results, history: History, parts: Sequence[Results]) -> None:
    """Keeps the parts, and gives the results their trends. Trouble with the history costs no verdict."""
    try:
        for part in parts:
            history.keep(part)
        history.prune(results.started)
    except OSError as error:
        results.notes.append(f"This run could not be added to the history: {error.strerror}.")
    runs, problems = history.read()
    results.notes += problems[:1] + [f"So were {len(problems) - 1} more files."] * bool(problems[1:])
    own = {results.id, *results.merged, *(part.id for part in parts)}
    add_trends(results, [run for run in runs if run.id not in own and run.started <= results.started])


def add_trends(results: Results, earlier: Sequence[PastRun]) -> None:
    seen: defaultdict[str, Series] = defaultdict(list)
    for run in (*earlier, PastRun.of(results)):
        for sighting in run.cells:
            seen[sighting.identity].append((run, sighting))
    results.history = {}
    for cell in results.cells:
        if not cell.context and (series := _with_forebears(seen[cell.identity], seen))[1:]:
            results.history[cell.id] = _trend(cell, series)
            cell.flaky |= _comes_and_goes(series[-RUNS_FOR_FLAKINESS:])


def _with_forebears(series: Series, seen: Mapping[str, Series]) -> Series:
    while replaced := series[0][1].replaces:
        older = [entry for entry in seen.get(replaced, ()) if entry[0].started < series[0][0].started]
        if not older:
            break
        series = older + series
    return series


def _trend(cell: CellResult, series: Series) -> Trend:
    shown = series[-RUNS_SHOWN:]
    groups = ((status, [run for run, _ in group]) for status, group in itertools.groupby(shown, lambda e: e[1].status))
    trend = Trend(
        spans=[
            Span(status=status, runs=len(runs), first=runs[0].started, last=runs[-1].started) for status, runs in groups
        ],
        medians_ms=[
            then.median_ms
            for run, then in shown
            if then.median_ms and (then.hardware, _stack(run, then).get("route")) == (cell.hardware, cell.route)
        ],
    )
    # Trouble of our own, or a night without the package, neither begins a failure nor ends one.
    skipped = NO_VERDICT if cell.failed else ("error",)
    judged = [entry for entry in series if entry[1].status not in skipped]
    alike = list(
        itertools.takewhile(lambda e: (e[1].status, e[1].signature) == (cell.status, cell.signature), reversed(judged))
    )
    before = judged[-len(alike) - 1] if 0 < len(alike) < len(judged) else None
    if cell.status in FAILURES or (cell.status != "pass" and before and before[1].status == "pass"):
        trend.first_bad = alike[-1][0].started
        if before:
            trend.run_before = before[0].started
            trend.changed = differences(_stack(*before), _stack(*alike[-1])) if _stack(*alike[-1]) else {}
    return trend


def _stack(run: PastRun, sighting: Sighting) -> dict[str, str]:
    return run.stacks.get(sighting.stack, {})


def _comes_and_goes(series: Series) -> bool:
    """With the same packages and model, a failure went and came back. One that came and went may have been mended."""
    now = series[-1][1]
    alike = [
        then
        for _, then in series
        if (then.stack, then.model) == (now.stack, now.model) and then.status not in NO_VERDICT
    ]
    returns = [signature for signature, _ in itertools.groupby(then.signature for then in alike) if signature]
    return len(returns) > len(set(returns))
