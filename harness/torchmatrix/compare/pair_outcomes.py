"""What can be said of any two cells of one model and back end, whether or not they are neighbours."""

from torchmatrix.compare.delta import delta_of
from torchmatrix.compare.policy import POLICIES, PairOutcome
from torchmatrix.compare.slowdowns import WORRYING, comparable, is_worrying
from torchmatrix.core.grouping import grouped
from torchmatrix.records.cell import CellResult
from torchmatrix.records.changes import SpeedCheck
from torchmatrix.records.results import Results

# Between stored timings that were not checked. These are the defaults under `slowdowns:`.
LEAST_RATIO, LEAST_MS = 1.1, 0.1
_REVERSED: dict[str, PairOutcome] = {"slower": "faster", "faster": "slower"}


class PairJudge:
    """Gives any pair the worst of its facts, and what is known of its speed."""

    def __init__(self, results: Results) -> None:
        of_speed, by_id = [change for change in results.changes if change.speed], results.by_id
        checks = [*results.speed_checks, *(change.speed for change in results.changes if change.speed)]
        self._changes_of_speed = grouped(((change.before, change.after), change.kind) for change in of_speed)
        self._lines_with_a_change_of_speed = {by_id[change.after].line for change in of_speed}
        self._checks = grouped(((check.before, check.after), check) for check in checks)
        self._shifted = set(pairs_with_shifted_outputs(results))

    def outcome(self, before: CellResult, after: CellResult) -> PairOutcome:
        kinds = {fact.kind for fact in delta_of(before, after).facts}
        kinds.update(self._changes_of_speed.get((before.id, after.id), ()))
        outcomes = (policy.on_the_page for kind, policy in POLICIES.items() if kind in kinds)
        worst: PairOutcome = next(outcomes, "same")
        if worst not in ("broke", "changed") and (before.id, after.id) in self._shifted:
            return "shifted"
        if worst not in ("better", "same") or (before.failed and after.failed):
            return worst
        if before.status != after.status or not after.works:
            return "unknown"
        of_speed = self._of_speed(before, after)
        return worst if of_speed == "same" else of_speed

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


def pairs_with_shifted_outputs(results: Results) -> list[tuple[str, str]]:
    """An upgrade's pairs in which eager torch itself answers otherwise, though each cell passes."""
    if not results.upgrade:
        return []
    models, by_id = {one.model for one in results.upgrade.eager_outputs if one.outcome == "shifted"}, results.by_id
    return [(before, after) for before, after in results.upgrade.pairs if by_id[after].model in models]
