"""What the history says of each cell."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from torchmatrix.compare.changes import differences
from torchmatrix.core.grouping import grouped
from torchmatrix.history.past_runs import History, all_stacks, history_frame
from torchmatrix.judge.fault import LOWER_SCORE_BY, WRONGER_BY
from torchmatrix.records.cell import CellResult
from torchmatrix.records.changes import BASELINE
from torchmatrix.records.outcome import FAILURES, NO_VERDICT
from torchmatrix.records.results import Results, Span, Trend
from torchmatrix.records.stored import PastRun

if TYPE_CHECKING:
    from pandas import DataFrame, Series

RUNS_SHOWN = 90
RUNS_FOR_FLAKINESS = 14


def add_history(results: Results, history: History, parts: Sequence[Results]) -> None:
    """Keeps the parts, and gives the results their trends. Trouble with the history costs no verdict."""
    try:
        for part in parts:
            history.keep(part)
        history.prune(results.started)
    except OSError as error:
        results.notes.append(f"This run could not be added to the history: {error.strerror}.")
    runs, problems = history.read()
    results.notes += problems[:1]
    if len(problems) > 1:
        results.notes.append(f"So were {len(problems) - 1} more files.")
    own = {results.id, *results.merged, *(part.id for part in parts)}
    add_trends(results, [run for run in runs if run.id not in own and run.started <= results.started])


def add_trends(results: Results, earlier: Sequence[PastRun]) -> None:
    results.history = {}
    cells = [cell for cell in results.cells if not cell.context]
    if not earlier or not cells:
        return
    runs = [*earlier, PastRun.of(results)]
    series = _series(history_frame(runs), cells)
    shown = series.groupby("cell").tail(RUNS_SHOWN)
    spans, flaky = _spans(shown), _flaky_cells(series)
    first_alike, last_unlike = _start_of_current_outcome(series, _was_less_wrong(series, cells, results))
    stacks = all_stacks(runs)
    accuracies, sizes = _figures(shown, "accuracy"), _figures(shown, "artifact_bytes")
    medians = _figures(shown[(shown["median_ms"] > 0) & _as_now(shown, "hardware", "route")], "median_ms")
    memories = _figures(shown[_as_now(shown, "hardware")], "peak_memory_mb")
    for number in spans:
        cell = cells[number]
        trend = results.history[cell.id] = Trend(spans=spans[number], medians_ms=medians.get(number, []))
        trend.accuracies, trend.artifact_bytes = accuracies.get(number, []), sizes.get(number, [])
        trend.peak_memories_mb = memories.get(number, [])
        if number in flaky:
            cell.flaky = True
        before = last_unlike.get(number)
        if number in first_alike and (cell.failed or (cell.status != "pass" and before and before["status"] == "pass")):
            first = first_alike[number]
            trend.first_bad = first["started"].to_pydatetime()
            if before:
                trend.run_before = before["started"].to_pydatetime()
                if stack := stacks.get(first["stack"]):
                    trend.changed = differences(stacks.get(before["stack"], {}), stack)


def _series(history: "DataFrame", cells: Sequence[CellResult]) -> "DataFrame":
    """The rows of each cell that has a past, oldest first. `cell` is its position, and `..._now` are today's values."""
    history = history.fillna(dict.fromkeys(["signature", "replaces", "model_digest", "route"], ""))
    rows_of = {identity: list(rows) for identity, rows in history.groupby("identity").indices.items()}
    replaces, started = history["replaces"].to_numpy(), history["started"].to_numpy(dtype="datetime64[us]")
    positions, numbers = [], []
    for number, cell in enumerate(cells):
        rows = rows_of[cell.identity]
        # Before a pin was edited, it had another identity.
        while older := [row for row in rows_of.get(replaces[rows[0]], []) if started[row] < started[rows[0]]]:
            rows = older + rows
        if len(rows) > 1:
            positions += rows
            numbers += [number] * len(rows)
    series = history.take(positions).assign(cell=numbers).reset_index(drop=True)
    today = history.tail(len(cells)).reset_index(drop=True)
    compared = ["status", "signature", "stack", "model_digest", "hardware", "route"]
    compared += ["max_abs_error", "wrong_outputs", "accuracy"]
    return series.join(today[compared].add_suffix("_now"), on="cell")


def _as_now(series: "DataFrame", *columns: str) -> "Series[bool]":
    now = series[[f"{column}_now" for column in columns]].set_axis(list(columns), axis="columns")
    return series[list(columns)].eq(now).all(axis="columns")


def _differs_from_previous(series: "DataFrame", column: str) -> "Series[bool]":
    return series[column] != series.groupby("cell")[column].shift()


def _spans(shown: "DataFrame") -> dict[Any, list[Span]]:
    table = shown.groupby(_differs_from_previous(shown, "status").cumsum()).agg(
        cell=("cell", "first"),
        status=("status", "first"),
        runs=("status", "size"),
        first=("started", "first"),
        last=("started", "last"),
    )
    return grouped(
        (cell, Span(status=status, runs=runs, first=first.to_pydatetime(), last=last.to_pydatetime()))
        for cell, status, runs, first, last in table.itertuples(index=False, name=None)
    )


def _figures(shown: "DataFrame", column: str) -> dict[Any, list[float]]:
    return shown.dropna(subset=column).groupby("cell")[column].agg(list).to_dict()


def _was_less_wrong(series: "DataFrame", cells: Sequence[CellResult], results: Results) -> "Series[bool]":
    """Which rows were far less wrong than today, by the rule of `more_wrong`. Their signatures cannot tell."""
    error, error_now = series["max_abs_error"], series["max_abs_error_now"]
    less_wrong = (error > 0) & ((error_now > WRONGER_BY * error) | error_now.isna())
    less_wrong |= series["wrong_outputs_now"] > series["wrong_outputs"]
    less_wrong |= series["accuracy"] - series["accuracy_now"] > LOWER_SCORE_BY
    if results.baseline:
        changed = {change.after for change in results.changes if (change.kind, change.axis) == ("changed", BASELINE)}
        got_worse = series["cell"].isin([number for number, cell in enumerate(cells) if cell.id in changed])
        # A row without the figures of a mismatch cannot show that it was this bad.
        less_wrong |= got_worse & (series["wrong_outputs"].isna() | (series["started"] <= results.baseline.started))
    return less_wrong & (series["status_now"] == "mismatch") & series.duplicated("cell", keep="last")


def _start_of_current_outcome(
    series: "DataFrame", was_less_wrong: "Series[bool]"
) -> tuple[dict[Any, Any], dict[Any, Any]]:
    """By cell: the first row of the unbroken stretch that has today's outcome, and the row before that."""
    # Trouble of our own, or a night without the package, neither begins a failure nor ends one.
    fails_now = series["status_now"].isin(FAILURES)
    judged = series[~((series["status"] == "error") | (fails_now & series["status"].isin(NO_VERDICT)))]
    unlike = ~_as_now(judged, "status", "signature") | was_less_wrong[judged.index]
    before_the_stretch = unlike[::-1].groupby(judged["cell"]).cummax()[::-1]
    rows = judged[["cell", "started", "status", "stack"]]
    first_alike = rows[~before_the_stretch].groupby("cell").head(1).set_index("cell")
    last_unlike = rows[before_the_stretch].groupby("cell").tail(1).set_index("cell")
    return first_alike.to_dict("index"), last_unlike.to_dict("index")


def _flaky_cells(series: "DataFrame") -> set[int]:
    """The cells whose failure went and came back, with the same packages and model. Going alone may be a fix."""
    recent = series.groupby("cell").tail(RUNS_FOR_FLAKINESS)
    alike = recent[_as_now(recent, "stack", "model_digest") & ~recent["status"].isin(NO_VERDICT)]
    onsets = alike[_differs_from_previous(alike, "signature") & (alike["signature"] != "")]
    return set(onsets.loc[onsets.duplicated(["cell", "signature"]), "cell"])
