"""What can be said of any two cells of one model and back end, whether or not they are neighbours."""

from typing import Literal

from torchmatrix.analysis.changes import kind_of
from torchmatrix.analysis.fault import more_wrong
from torchmatrix.analysis.measures import regressions
from torchmatrix.analysis.slowdowns import WORRYING, comparable, is_worrying
from torchmatrix.core.records import CellResult, ChangeKind, Results, SpeedCheck

Doubt = Literal["may-be-slower", "may-take-more-memory", "may-be-faster", "speed-unknown", "unknown"]
PairOutcome = Literal[ChangeKind, Doubt, "better", "same"]
# Between stored timings that were not checked. These are the defaults under `slowdowns:`.
LEAST_RATIO, LEAST_MS = 1.1, 0.1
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
        by_id = results.by_id
        self._lines_with_a_change_of_speed = {by_id[change.after].line for change in results.changes if change.speed}

    def outcome(self, before: CellResult, after: CellResult) -> PairOutcome:
        if found := self._found.get((before.id, after.id)) or kind_of(before, after):
            return found
        if before.failed and after.failed:
            return _of_failures(before, after)
        if before.status != after.status or after.status not in ("pass", "converted"):
            return "unknown"
        if regression := next(regressions(before, after), None):
            return regression[0]
        if any(regressions(before, after, unconfirmed=True)):
            return "may-take-more-memory"
        of_speed = self._of_speed(before, after)
        return "better" if of_speed == "same" and any(regressions(after, before, unconfirmed=True)) else of_speed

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
        if is_cleared or not before.latency_ms or not after.latency_ms:
            return "same"
        # A confirmed slowdown between two other versions may lie between these two.
        least = LEAST_RATIO if after.line in self._lines_with_a_change_of_speed else WORRYING
        low, high = sorted([before.latency_ms.median, after.latency_ms.median])
        if high < least * low or high - low < LEAST_MS:
            return "same"
        if not comparable(before, after):
            return "speed-unknown"
        return "may-be-slower" if after.latency_ms.median == high else "may-be-faster"


def _of_failures(before: CellResult, after: CellResult) -> PairOutcome:
    """Of two with one signature."""
    if more_wrong(before, after):
        return "changed"
    return "better" if more_wrong(after, before) else "same"
