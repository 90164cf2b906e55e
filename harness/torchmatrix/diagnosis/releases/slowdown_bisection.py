"""Finds the adjacent releases between which a cell gets slower."""

import math

from torchmatrix.compare.slowdowns import Suspect, comparable, nominate
from torchmatrix.diagnosis.releases.bisection import Bisector
from torchmatrix.diagnosis.releases.boundary_search import boundary, next_probe
from torchmatrix.judge.wording import moved_label, outcome_label, speed_label
from torchmatrix.plan.variants import moved_too
from torchmatrix.records.outcome import Measure


class SlowdownBisector:
    """Goes on from a search whose ends have run. Every answer comes from timing two releases in turns."""

    def __init__(self, search: Bisector) -> None:
        self.suspects: list[Suspect] = []
        self._search = search
        self._answers: dict[int, bool | None] = {}

    def run(self, *, asked: bool) -> None:
        """Unasked, it leaves the search as it is unless the ends do differ in speed."""
        search, found, last = self._search, self._search.bisection, len(self._search.releases) - 1
        results = search.results
        if not comparable(results[0], results[last]):
            if asked:
                ends = " ".join(f"On {search.releases[at]} it {outcome_label(results[at])}." for at in (0, last))
                found.summary = f"{found.subject}: both ends must pass, be timed and use the same route. {ends}"
            return
        nominated = nominate(results[0], results[last], search.package, search.runner.settings.slowdowns)
        measures: list[Measure] = [one.check.measure for one in nominated if one.check.stored_ratio >= 1]
        timed = self._time_pair(0, last, ["steady", "first_call"] if asked else measures)
        if whole := next((one for one in timed if one.check.outcome == "slower"), None):
            try:
                self._narrow(whole, last)
            finally:  # also on Ctrl-C
                self._conclude(whole)
        elif timed:
            check = timed[0].check
            said = "is not slower" if check.outcome == "same" else f"could not be timed: {check.reason}"
            found.summary += f" Compared with {search.releases[0]}, {search.releases[last]} {said}."

    def _time_pair(self, low: int, high: int, measures: list[Measure]) -> list[Suspect]:
        search, results = self._search, self._search.results
        before, after = results[low], results[high]
        suspects = [Suspect.of(before, after, search.package, measure, 1) for measure in measures]
        if comparable(before, after):
            self.suspects += suspects
            cells = {before.id: search.cells[low], after.id: search.cells[high]}
            search.runner.executor.confirm_speed(suspects, cells, fresh=True)
        return suspects

    def _narrow(self, whole: Suspect, last: int) -> None:
        self._answers = {0: False, last: True}
        halfway = math.sqrt(whole.check.ratio or 1)
        while (position := next_probe(self._answers, ())) is not None:
            self._search.try_releases(position)
            check = self._time_pair(0, position, [whole.check.measure])[0].check
            self._answers[position] = None if check.outcome == "unconfirmed" else (check.ratio or 0) > halfway
        ends = boundary(self._answers)
        if ends and not self._between(*ends, whole):
            self._time_pair(*ends, [whole.check.measure])

    def _between(self, low: int, high: int, whole: Suspect) -> Suspect | None:
        results = self._search.results
        wanted = (results[low].id, results[high].id, whole.check.measure)
        return next((s for s in self.suspects if (s.check.before, s.check.after, s.check.measure) == wanted), None)

    def _conclude(self, whole: Suspect) -> None:
        search, found, ends = self._search, self._search.bisection, boundary(self._answers)
        assert ends
        low, high = ends
        step = self._between(low, high, whole)
        found.before, found.after, found.kind = search.releases[low], search.releases[high], "slower"
        found.hidden = search.hidden_between(low, high)
        found.moved = moved_too(search.cells[low], search.cells[high], [search.package])
        found.evidence = search.evidence(self._answers)
        found.confirmed = bool(step and step.check.outcome == "slower")
        opening = f"{found.subject} got slower in {search.package} {search.place}{moved_label(found.moved)}."
        if step and found.confirmed:
            found.message = speed_label(step.check)
            found.summary = (
                f"{opening} Compared with {found.before}, {found.message}. Confirmed by timing both in turns."
            )
            return
        doubt = "they were not timed in turns" if not step else step.check.reason or "it may have come in small steps"
        found.summary = (
            f"{opening} Not confirmed against {found.before}: {doubt}. From end to end, {speed_label(whole.check)}."
        )
