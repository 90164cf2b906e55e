"""What the history says of each cell."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from torchmatrix.compare.changes import differences
from torchmatrix.core.grouping import grouped
from torchmatrix.history.past_runs import History, all_stacks, history_frame
from torchmatrix.judge.fault import LOWER_SCORE_BY, WRONGER_BY
from torchmatrix.records.cell import CellResult
from torchmatrix.records.changes import BASELINE
from torchmatrix.records.outcome import FAILURES, NO_VERDICT
from torchmatrix.records.results import Onset, Results, Span, Trend
from torchmatrix.records.stored import PastRun

if TYPE_CHECKING:
    from pandas import DataFrame, Series

RUNS_SHOWN = 90
RUNS_FOR_FLAKINESS = 14
# Each budget's column, and how many of that column's units make one of its own.
_BUDGETED = {
    "size_mb": ("artifact_bytes", 1e6),
    "memory_mb": ("peak_memory_mb", 1),
    "latency_ms": ("median_ms", 1),
    "accuracy": ("accuracy", 1),
}
_OF_THE_HARDWARE = ("memory_mb", "latency_ms")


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
    if series.empty:
        return
    series["over_budget"] = _is_over_budget(series, cells)
    shown = series.groupby("cell").tail(RUNS_SHOWN)
    results.history = {cells[number].id: Trend(spans=spans, medians_ms=[]) for number, spans in _spans(shown).items()}
    for key, column, rows in (
        ("medians_ms", "median_ms", shown[(shown["median_ms"] > 0) & _as_now(shown, "hardware", "route")]),
        ("accuracies", "accuracy", shown),
        ("artifact_bytes", "artifact_bytes", shown),
        ("peak_memories_mb", "peak_memory_mb", shown[_as_now(shown, "hardware")]),
    ):
        for number, (starts, figures) in _figures(rows, column).items():
            trend = results.history[cells[number].id]
            setattr(trend, key, list(figures))
            trend.periods[key] = starts[0].to_pydatetime(), starts[-1].to_pydatetime()
    for number in _flaky_cells(series):
        cells[number].flaky = True
    series = series[(series["status_now"] != "pass") | series.groupby("cell")["over_budget"].transform("last")]
    stacks, unlike = all_stacks(runs), _is_unlike_today(series)
    this_bad = _onsets(series, unlike | _was_less_wrong(series, cells, results), stacks)
    with_another_error = set()
    for number, (onset, status_before) in _onsets(series, unlike, stacks).items():
        cell = cells[number]
        if cell.failed or cell.over_budget or (cell.status != "pass" and status_before == "pass"):
            trend, (latest, _) = results.history[cell.id], this_bad[number]
            trend.first_bad, trend.run_before = onset.started, onset.run_before
            trend.changed, trend.model_edited = onset.changed, onset.model_edited
            trend.got_worse = latest if latest.started > onset.started else None
            if cell.failed and status_before in FAILURES:
                with_another_error.add(number)
    if with_another_error:
        series = series[series["cell"].isin(with_another_error)]
        for number, (onset, _) in _onsets(series, ~series["status"].isin(FAILURES), stacks).items():
            results.history[cells[number].id].failing_since = onset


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
    begins_a_span = _differs_from_previous(shown, "status") | _differs_from_previous(shown, "over_budget")
    table = shown.groupby(begins_a_span.cumsum()).agg(
        cell=("cell", "first"),
        status=("status", "first"),
        runs=("status", "size"),
        first=("started", "first"),
        last=("started", "last"),
        over_budget=("over_budget", "first"),
    )
    return grouped(
        (cell, Span(status=status, runs=runs, first=first.to_pydatetime(), last=last.to_pydatetime(), over_budget=over))
        for cell, status, runs, first, last, over in table.itertuples(index=False, name=None)
    )


def _figures(shown: "DataFrame", column: str) -> dict[int, list[tuple[Any, ...]]]:
    """By cell: the starts of the runs that have this figure, and the figures."""
    rows = shown.dropna(subset=column)
    dated = zip(rows["started"].tolist(), rows[column].tolist(), strict=True)
    by_cell = grouped(zip(rows["cell"].tolist(), dated, strict=True))
    return {number: list(zip(*own, strict=True)) for number, own in by_cell.items()}


def _is_over_budget(series: "DataFrame", cells: Sequence[CellResult]) -> "Series[bool]":
    """Which rows were past a limit that the cell is past today. A row without that figure counts as the one before."""
    is_over = series["cell"] < 0
    for name, (column, unit) in _BUDGETED.items():
        limits = {number: cell.budget[name] * unit for number, cell in enumerate(cells) if name in cell.over_budget}
        if limits:
            figures = series[column].where(_as_now(series, "hardware")) if name in _OF_THE_HARDWARE else series[column]
            figures, limit = figures.groupby(series["cell"]).ffill(), series["cell"].map(limits)
            is_today = ~series.duplicated("cell", keep="last") & limit.notna()
            is_over |= (figures < limit if name == "accuracy" else figures > limit) | is_today
    return is_over


def _is_unlike_today(series: "DataFrame") -> "Series[bool]":
    """Which rows had another outcome. A mismatch is one outcome however its figures change."""
    both_mismatch = (series["status"] == "mismatch") & (series["status_now"] == "mismatch")
    unlike = ~(_as_now(series, "status", "signature") | both_mismatch)
    is_over_today = series.groupby("cell")["over_budget"].transform("last") & ~series["status_now"].isin(FAILURES)
    return unlike | (is_over_today & ~series["over_budget"])


def _was_less_wrong(series: "DataFrame", cells: Sequence[CellResult], results: Results) -> "Series[bool]":
    """Which rows were far less wrong than today, by the rule of `more_wrong`, or wrong in another way."""
    error, error_now = series["max_abs_error"], series["max_abs_error_now"]
    less_wrong = (error > 0) & ((error_now > WRONGER_BY * error) | error_now.isna())
    less_wrong |= ~_as_now(series, "signature")
    less_wrong |= series["wrong_outputs_now"] > series["wrong_outputs"]
    less_wrong |= series["accuracy"] - series["accuracy_now"] > LOWER_SCORE_BY
    if results.baseline:
        changed = {change.after for change in results.changes if (change.kind, change.axis) == ("changed", BASELINE)}
        got_worse = series["cell"].isin([number for number, cell in enumerate(cells) if cell.id in changed])
        # A row without the figures of a mismatch cannot show that it was this bad.
        less_wrong |= got_worse & (series["wrong_outputs"].isna() | (series["started"] <= results.baseline.started))
    return less_wrong & (series["status_now"] == "mismatch") & series.duplicated("cell", keep="last")


def _onsets(
    series: "DataFrame", unlike: "Series[bool]", stacks: Mapping[str, dict[str, str]]
) -> dict[Any, tuple[Onset, str | None]]:
    """By cell: the start of the stretch without an unlike row that ends today, and the status before that."""
    # Trouble of our own, or a night without the package, neither begins a failure nor ends one.
    fails_now = series["status_now"].isin(FAILURES)
    judged = series[~((series["status"] == "error") | (fails_now & series["status"].isin(NO_VERDICT)))]
    before_the_stretch = unlike[judged.index][::-1].groupby(judged["cell"]).cummax()[::-1]
    rows = judged[["cell", "started", "status", "stack", "model_digest"]]
    last_unlike = rows[before_the_stretch].groupby("cell").tail(1).set_index("cell").to_dict("index")
    onsets = {}
    for number, first in rows[~before_the_stretch].groupby("cell").head(1).set_index("cell").to_dict("index").items():
        onset = Onset(started=first["started"].to_pydatetime())
        if before := last_unlike.get(number):
            onset.run_before = before["started"].to_pydatetime()
            if stack := stacks.get(first["stack"]):
                onset.changed = differences(stacks.get(before["stack"], {}), stack)
            digests = {first["model_digest"], before["model_digest"]}
            onset.model_edited = len(digests) > 1 and all(digests)
        onsets[number] = onset, before["status"] if before else None
    return onsets


def _flaky_cells(series: "DataFrame") -> set[int]:
    """The cells whose failure went and came back, with the same packages and model. Going alone may be a fix."""
    recent = series.groupby("cell").tail(RUNS_FOR_FLAKINESS)
    alike = recent[_as_now(recent, "stack", "model_digest") & ~recent["status"].isin(NO_VERDICT)]
    onsets = alike[_differs_from_previous(alike, "signature") & (alike["signature"] != "")]
    return set(onsets.loc[onsets.duplicated(["cell", "signature"]), "cell"])
