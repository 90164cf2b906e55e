"""The nearest releases in which a failure is gone: of the back end, the model's packages and the blamed one."""

from packaging.version import Version

from torchmatrix.core.packages import package_of
from torchmatrix.diagnosis.releases import suspects
from torchmatrix.diagnosis.releases.at_hand import runs_at_hand
from torchmatrix.diagnosis.releases.boundary_search import boundary
from torchmatrix.diagnosis.releases.release_search import ReleaseSearch
from torchmatrix.diagnosis.trials import Case
from torchmatrix.environments.pythons.interpreters import minor_of
from torchmatrix.judge.fault import Fault, got_as_far
from torchmatrix.judge.wording import best_first, counted, moved_label, noun_of, outcome_label, way_out_label
from torchmatrix.plan.cells import Cell
from torchmatrix.plan.variants import moved_too
from torchmatrix.records.changes import REGRESSIONS
from torchmatrix.records.diagnoses import Statement, WayOut
from torchmatrix.records.outcome import FAILURES
from torchmatrix.worker.protocol.requests import Probe


def way_out_by_back_end(case: Case) -> None:
    """Searches the later releases of the back end's packages in turn, until one has a way out."""
    if _has_its_cause(case):
        return
    if case.cell.existing:
        case.say("Way out", "Not searched: an existing environment is used as it is.")
        return
    for package in suspects.of_the_back_end(case, case.smallest):
        if _look_around(case, package):
            return


def way_out_by_models_packages(case: Case) -> None:
    """Searches the owner of the failing line and what an own export uses, until the model works somewhere."""
    if _has_its_cause(case) or case.cell.existing:
        return
    for package in suspects.of_the_model(case, case.smallest):
        if not any(way.status not in FAILURES and not way.going_back for way in case.diagnosis.ways_out):
            _look_around(case, package)
        if all(way.status in FAILURES for way in case.diagnosis.ways_out):
            _search(case, package, later=False)


def way_out_by_blamed_package(case: Case) -> None:
    """Searches the blamed package. Without one, and without a way out, it tries an earlier back end or torch."""
    package = case.blamed
    if package and package_of(package) == "python" and case.other:
        case.say("Way out", f"Stay on Python {case.other.versions[package]}. `bisect {package}` finds the boundary.")
    elif package:
        _look_around(case, package)
    elif not (_has_its_cause(case) or case.cell.existing):
        if any(way.status not in FAILURES or not way.going_back for way in case.diagnosis.ways_out):
            return
        package = next(iter(suspects.of_the_back_end(case, case.smallest)), "torch")
        if not _look_around(case, package) and not case.other:
            _search(case, package, later=False)


def _has_its_cause(case: Case) -> bool:
    return bool(case.diagnosis.edited or (case.diagnosis.kind in REGRESSIONS and case.blamed))


def _look_around(case: Case, package: str) -> bool:
    """Searches the package's releases, and returns whether a later one is free of the failure."""
    if case.other and package == case.blamed:
        # The other side's release is free of it, so the search that way ends there.
        _search(case, package, later=False, down_to=Version(case.other.versions[package]))
    return _search(case, package, later=True)


def _search(case: Case, package: str, later: bool, down_to: Version | None = None) -> bool:
    """Makes that search, or goes on with it. Returns whether it has found a way out."""
    if (package, later) not in case.searches:
        case.searches[package, later] = _ForAWayOut(case, package, later, down_to)
    search: _ForAWayOut = case.searches[package, later]
    return search.finish()


class _ForAWayOut(ReleaseSearch):
    def __init__(self, case: Case, package: str, later: bool, down_to: Version | None) -> None:
        # A run that stops earlier, as the other side may, says nothing of whether the fault is gone.
        fault, example, other = case.fault, case.fault.example, case.fault.other_side
        if case.diagnosis.kind not in REGRESSIONS:
            # Nor does a test that is skipped there.
            is_telling = other and got_as_far(other, example) and not fault.tests
            fault = Fault(example, other if is_telling else None, tests=fault.tests)
        super().__init__(case, case.cell, fault, package, later)
        self.releases[1:] = [version for version in self.releases[1:] if not down_to or version >= down_to]
        self._name = f"{'later' if later else 'earlier'} {package_of(package)}"

    def finish(self) -> bool:
        if not self.releases[1:] and not self.later:
            return False
        try:
            while self._step():
                pass
        finally:  # also when time runs out
            self._conclude()
        return boundary(self.answers) is not None

    def variant(self, position: int) -> Cell:
        pins = {self.package: str(self.releases[position])}
        return self.case.runner.variants.vary(self.failing, pins, any_python=self.failing.runtime_only)

    def run(self, position: int, cell: Cell) -> None:
        label = self._what(position, cell)
        for part in dict.fromkeys([self.case.part if cell.lock else "", ""]):
            tried = self.case.attempt(cell, f"only `{part}`, {label}" if part else label, Probe(part))
            if not part or self.fault.shown_by(tried.result, renamed=True) is not None:
                self.note(position, tried)
                return

    def _step(self) -> bool:
        """Runs one trial, and returns whether it learned something."""
        position = self.next_to_narrow()
        if position and self.probe(position):
            return True
        ends = boundary(self.answers)
        if not ends or not self.seen[ends[1]].part:
            return False
        # The part may be cured while the same fault stays elsewhere.
        position, cell = ends[1], self.seen[ends[1]].cell
        whole = self.case.attempt(cell, self._what(position, cell), Probe())
        self.note(position, whole)
        is_past_it = not whole.shows and got_as_far(whole.result, self.fault.example)
        self.answers[position] = False if is_past_it else whole.shows or None
        return True

    def _conclude(self) -> None:
        """Says what is known by now, in place of what this search has said before."""
        diagnosis, ours = self.case.diagnosis, (package_of(self.package), not self.later)
        diagnosis.ways_out = [way for way in diagnosis.ways_out if (way.package, way.going_back) != ours]
        places = [at for at, said in enumerate(diagnosis.statements) if said.search == self._name]
        diagnosis.statements = [said for said in diagnosis.statements if said.search != self._name]
        diagnosis.statements.insert(min(places, default=len(diagnosis.statements)), self._finding())

    def _finding(self) -> Statement:
        case, ends = self.case, boundary(self.answers)
        if not ends:
            ruled_out = sum(self.answers[at] is True for at in self.seen)
            return Statement(topic="Way out", text=self._nothing_found(), search=self._name, ruled_out=ruled_out)
        low, high = ends
        self.leave_leads(high, low)
        # Time may have run out between the part and the whole. Then the nearest run of the whole model is offered.
        whole = [at for at, seen in self.seen.items() if not seen.part and self.answers[at] is False]
        if not whole:
            cure = f"{self.label(high)} fixes" if self.later else f"Going back to {self.label(high)} helps"
            said = f"{cure} `{self.seen[high].part}` when that runs alone. {self._of_the_whole(high)}"
            return Statement(topic="Way out", text=said, search=self._name)
        high = min(whole)
        way = WayOut(
            package=package_of(self.package),
            version=str(self.releases[high]),
            moved=self.seen[high].moved,
            going_back=not self.later,
            **self.seen[high].result.model_dump(
                include={"status", "message", "python", "packages", "runtime_packages"}
            ),
        )
        case.diagnosis.ways_out = best_first([*case.diagnosis.ways_out, way])
        text = way_out_label(way.model_copy(update={"package": self.package}), case.trouble, noun_of(case.diagnosis))
        if high == ends[1]:
            text = self._with_boundary(text, low, high)
        else:
            text += f" With {self.releases[ends[1]]}, `{self.seen[ends[1]].part}` is free of it too."
        return Statement(topic="Way out", text=text, release=way.release, search=self._name)

    def _of_the_whole(self, position: int) -> str:
        """What is known of the whole model on a release where this search has only run a part."""
        version, name = str(self.releases[position]), package_of(self.package)
        for run in runs_at_hand(self.case, self.failing):
            if run.versions.get(self.package) == version:
                others = moved_label(run.moved_from(self.failing, self.package))
                return f"As run {run.origin}{others}, the whole model {outcome_label(run.result)}."
        for trial in self.case.known.evidence:
            packages = trial.packages if name == self.package else trial.runtime_packages
            if trial.whole_model and packages.get(name) == version:
                return f"In the trial “{trial.what}”, the whole model {outcome_label(trial)}."
        return "The whole model was not run on it."

    def _with_boundary(self, text: str, low: int, high: int) -> str:
        case, between, version = self.case, range(low + 1, high), str(self.releases[high])
        if any(position not in self.answers for position in between):
            return f"{text} The releases between {version} and {self.releases[low]} were not all tried."
        if self.later:
            case.diagnosis.fixed_in[package_of(self.package)] = version
        elif not between:
            case.diagnosis.broke_in[package_of(self.package)] = str(self.releases[low])
            return f"{text} The {case.trouble} came with {self.releases[low]}."
        unclear = ", ".join(str(self.releases[position]) for position in between)
        return f"{text} {unclear} gave no answer." if unclear else text

    def _nothing_found(self) -> str:
        assert self.case.cell.lock
        which, python = "later" if self.later else "earlier", f"Python {minor_of(self.case.cell.lock.python)}"
        if len(self.releases) == 1:
            return f"{self.package} has no later release for {python}."
        among = f"{counted(len(self.releases) - 1, 'release')} for {python}"
        if len(self.unusable) == len(self.releases) - 1:
            return f"{self.case.cell.backend.title} can use no {which} {self.package}, among {among}."
        why = " A larger --more-torches would try more." if self.refused else ""
        if not self.seen:
            if tried := self._in_other_trials():
                return f"The {which} releases of {self.package} were not searched. Other trials ran {tried}.{why}"
            return f"No {which} {self.package} was tried, out of {among}.{why}"
        said = [f"No {which} {self.package} was found without this {self.case.trouble}, among {among}."]
        same = "Has it too" if self.case.diagnosis.kind in REGRESSIONS else "Fails the same way"
        for answer, label in ((True, same), (None, "Gave no answer")):
            if named := [str(self.releases[at]) for at in sorted(self.seen) if self.answers[at] is answer]:
                said.append(f"{label}: {', '.join(named)}.")
        if self.unusable:
            said.append(f"Of no use to this back end: {counted(len(self.unusable), 'release')}.")
        if untried := len(self.releases) - len(self.answers):
            said.append(f"Not tried: {counted(untried, 'release')}.{why}")
        return " ".join(said)

    def _in_other_trials(self) -> str:
        """The releases of this search that another step has run, such as the search for a fix."""
        name = package_of(self.package)
        stacks = [one.packages if name == self.package else one.runtime_packages for one in self.case.known.evidence]
        ran = {stack[name].partition("+")[0] for stack in stacks if name in stack}
        return ", ".join(str(version) for version in self.releases[1:] if version.public in ran)

    def _what(self, position: int, cell: Cell) -> str:
        moved = moved_too(self.failing, cell, [self.package]) if cell.lock else {}
        return self.label(position) + moved_label(moved)
