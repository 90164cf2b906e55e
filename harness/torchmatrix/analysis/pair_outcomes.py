"""What can be said of any two cells of one model and back end, whether or not they are neighbours."""

from typing import Literal

from torchmatrix.analysis.changes import kind_of
from torchmatrix.analysis.fault import more_wrong
from torchmatrix.analysis.measures import regressions
from torchmatrix.analysis.slowdowns import WORRYING, comparable, is_worrying
from torchmatrix.core.records import CellResult, ChangeKind, Results, SpeedCheck

PairOutcome = Literal[ChangeKind, "may-be-slower", "may-be-faster", "unknown", "same"]
LEAST_MS = 0.1  # between stored timings that were not checked; the default of `ms` under `slowdowns:`
_REVERSED: dict[str, PairOutcome] = {"slower": "faster", "faster": "slower"}


class PairJudge:
    """What the run found stands. Other pairs get the same rules, but no speed check was made for them."""

    def __init__(self, results: Results) -> None:
        self._found: dict[tuple[str, str], PairOutcome] = {}
        for change in results.changes:  # the worst first
            self._found.setdefault((change.before, change.after), change.kind)
        self._checks: dict[tuple[str, str], list[SpeedCheck]] = {}
        for check in (*results.speed_checks, *(change.speed for change in results.changes if change.speed)):
            self._checks.setdefault((check.before, check.after), []).append(check)

    def outcome(self, before: CellResult, after: CellResult) -> PairOutcome:
        if found := self._found.get((before.id, after.id)) or kind_of(before, after):
            return found
        if before.failed and after.failed:
            return "changed" if more_wrong(before, after) else "same"
        if before.status != after.status or after.status not in ("pass", "converted"):
            return "unknown"
        if regression := next(regressions(before, after), None):
            return regression[0]
        return self._of_speed(before, after)

    def timed_in_turns(self, before: CellResult, after: CellResult) -> SpeedCheck | None:
        """The check that decided, or else that of their steady calls."""
        checks = [check for check in self._checks.get((before.id, after.id), ()) if check.before_ms]
        decisive = (check for check in checks if check.outcome in _REVERSED)
        return next(decisive, None) or next((check for check in checks if check.measure == "steady"), None)

    def _of_speed(self, before: CellResult, after: CellResult) -> PairOutcome:
        forwards, backwards = self._checks.get((before.id, after.id), []), self._checks.get((after.id, before.id), [])
        if confirmed := next((check for check in backwards if check.outcome in _REVERSED), None):
            return _REVERSED[confirmed.outcome]
        if any(map(is_worrying, forwards)):
            return "may-be-slower"
        is_cleared = any((check.measure, check.outcome) == ("steady", "same") for check in (*forwards, *backwards))
        if is_cleared or not before.latency_ms or not after.latency_ms or not comparable(before, after):
            return "same"
        low, high = sorted([before.latency_ms.median, after.latency_ms.median])
        if high < WORRYING * low or high - low < LEAST_MS:
            return "same"
        return "may-be-slower" if after.latency_ms.median == high else "may-be-faster"
