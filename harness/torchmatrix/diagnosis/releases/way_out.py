"""The nearest releases of the back end, and of the blamed package, in which a failure is gone."""

from collections.abc import Sequence
from dataclasses import dataclass

from packaging.utils import canonicalize_name
from packaging.version import Version

from torchmatrix.core.packages import RELEASED_WITH_TORCH, is_runtime_axis, package_name, package_of, runtime_axis
from torchmatrix.core.versions import line
from torchmatrix.diagnosis.releases.boundary_search import boundary, galloping, next_probe
from torchmatrix.diagnosis.trials import Case, Tried
from torchmatrix.environments.pythons.interpreters import minor_of
from torchmatrix.judge.fault import Fault, got_as_far
from torchmatrix.judge.wording import best_first, counted, moved_label, way_out_label
from torchmatrix.plan.cells import Cell
from torchmatrix.plan.variants import moved_too
from torchmatrix.records.changes import REGRESSIONS
from torchmatrix.records.diagnoses import Statement, WayOut
from torchmatrix.worker.protocol import OWN_ROUTE
from torchmatrix.worker.protocol.requests import Probe

MOST_PACKAGES = 3


def way_out_by_back_end(case: Case) -> None:
    """Searches the back end's packages in turn, until one has a way out."""
    if case.diagnosis.edited or (case.diagnosis.kind in REGRESSIONS and case.blamed):
        return
    if case.cell.existing:
        case.say("Way out", "Not searched: an existing environment is used as it is.")
        return
    packages = _back_ends_packages(case)
    if not any(_look_around(case, package) for package in packages) and packages and not case.other:
        _Search(case, packages[0], _releases(case, packages[0], later=False), later=False).run()


def way_out_by_blamed_package(case: Case) -> None:
    package = case.blamed
    if package and package_of(package) == "python" and case.other:
        case.say("Way out", f"Stay on Python {case.other.versions[package]}. `bisect {package}` finds the boundary.")
    elif package and package not in case.searched:
        _look_around(case, package)


def _back_ends_packages(case: Case) -> list[str]:
    """The packages that had a hand in the failure. An exporter's error is not for the runtime to fix."""
    cell, result = case.cell, case.smallest.result
    named = list(map(package_name, cell.export_env.backend_requirements))
    if cell.runtime_env and result.stage in ("run", "compare"):
        return [runtime_axis(cell.runtime_env.main_package)]
    if cell.runtime_only:
        return [cell.main_package]
    if result.route == OWN_ROUTE:
        named += map(package_name, cell.model.requirements)
    raised = [name for name in map(canonicalize_name, result.clues.raised_in) if name in cell.versions]
    involved = raised if result.stage in ("load", "reference", "export") else [*named, *raised]
    packages = [name for name in dict.fromkeys(involved) if name not in (*RELEASED_WITH_TORCH, "numpy", "setuptools")]
    return packages[:MOST_PACKAGES] or ([] if case.diagnosis.blame else ["torch"])


def _look_around(case: Case, package: str) -> bool:
    """Searches the package's releases, and returns whether a later one is free of the failure."""
    case.searched.add(package)
    if case.other and package == case.blamed:
        # The other side's release is free of it, so the search that way ends there.
        known = Version(case.other.versions[package])
        _Search(case, package, [v for v in _releases(case, package, later=False) if v >= known], later=False).run()
    return _Search(case, package, _releases(case, package, later=True), later=True).run()


def _releases(case: Case, package: str, later: bool) -> list[Version]:
    """The failing release, and those on one side of it, nearest first."""
    current, moves_python = Version(case.cell.versions[package]), is_runtime_axis(package) or case.cell.runtime_only
    found = [
        release.version
        for release in case.runner.tools.index.for_project(case.cell.model.lock).project(package_of(package)).releases
        if release.version.local == current.local and (moves_python or release.supports(case.cell.versions["python"]))
    ]
    return [current, *(v for v in (found if later else found[::-1]) if v != current and (v > current) == later)]


@dataclass
class _Search:
    case: Case
    package: str
    releases: Sequence[Version]  # from the failing one outwards
    later: bool

    def __post_init__(self) -> None:
        self._answers: dict[int, bool | None] = {0: True}
        self._tried: dict[int, Tried] = {}
        self._refused = False
        # A run that stops earlier, as the other side may, says nothing of whether the fault is gone.
        example, other = self.case.fault.example, self.case.fault.other_side
        self._fault = self.case.fault
        if self.case.diagnosis.kind not in REGRESSIONS:
            self._fault = Fault(example, other if other and got_as_far(other, example) else None)

    def run(self) -> bool:
        """Searches, and returns whether a way out was found."""
        if not self.releases[1:] and not self.later:
            return False
        try:
            while self._step():
                pass
        finally:  # also when time runs out
            self.case.diagnosis.statements.append(self._conclude())
        return boundary(self._answers) is not None

    def _step(self) -> bool:
        """Runs one trial, and returns whether it learned something."""
        position = next_probe(self._answers, self._scouts())
        if position and self._probe(position):
            return True
        ends = boundary(self._answers)
        cell = self._tried[ends[1]].cell if ends else None
        if not ends or not cell or not cell.probe or not cell.probe.part:
            return False
        # The part may be cured while the same fault stays elsewhere.
        self._tried[ends[1]] = whole = self.case.attempt(cell, self._what(ends[1], cell), Probe())
        if whole.shows or not got_as_far(whole.result, self._fault.example):
            self._answers[ends[1]] = whole.shows or None
        return True

    def _scouts(self) -> list[int]:
        last = len(self.releases) - 1
        if package_of(self.package) not in RELEASED_WITH_TORCH:
            # A failure that both ends have is taken to be in all between them.
            return [*range(1, min(3, last)), last, *(galloping(last) if self._answers.get(last) is None else ())]
        # Each costs gigabytes: the next line, and the farthest release.
        lines = {line(version): position for position, version in enumerate(self.releases)}
        ends = list(lines.values())[1:2] if self.later else []
        return [*ends, last]

    def _probe(self, position: int) -> bool:
        """Tries that release. False if it would take one torch too many."""
        case, version = self.case, str(self.releases[position])
        cell = case.runner.variants.vary(case.cell, {self.package: version}, any_python=case.cell.runtime_only)
        if not case.runner.affords(cell):
            self._refused = True
            return False
        label = self._what(position, cell)
        for part in dict.fromkeys([case.part if cell.lock else "", ""]):
            self._tried[position] = tried = case.attempt(
                cell, f"only `{part}`, {label}" if part else label, Probe(part)
            )
            self._answers[position] = self._fault.shown_by(tried.result, renamed=bool(part))
            if self._answers[position] is not None:
                break
        return True

    def _conclude(self) -> Statement:
        case, ends = self.case, boundary(self._answers)
        search = f"{'later' if self.later else 'earlier'} {package_of(self.package)}"
        if not ends:
            ruled_out = sum(self._answers[at] is True for at in self._tried)
            return Statement(topic="Way out", text=self._nothing_found(), search=search, ruled_out=ruled_out)
        low, high = ends
        found = self._tried[high]
        if found.cell.probe and found.cell.probe.part:
            cure = f"{self._label(high)} fixes" if self.later else f"Going back to {self._label(high)} helps"
            said = f"{cure} `{case.part}` when that runs alone. The whole model was not run on it."
            return Statement(topic="Way out", text=said, search=search)
        way = WayOut(
            package=package_of(self.package),
            version=str(self.releases[high]),
            moved=moved_too(case.cell, found.cell, [self.package]),
            going_back=not self.later,
            **found.result.model_dump(include={"status", "message", "python", "packages", "runtime_packages"}),
        )
        case.diagnosis.ways_out = best_first([*case.diagnosis.ways_out, way])
        text = way_out_label(way.model_copy(update={"package": self.package}), case.trouble)
        return Statement(topic="Way out", text=self._with_boundary(text, low, high), release=way.release, search=search)

    def _with_boundary(self, text: str, low: int, high: int) -> str:
        case, between, version = self.case, range(low + 1, high), str(self.releases[high])
        if any(position not in self._answers for position in between):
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
        why = " A larger --more-torches would try more." if self._refused else ""
        if not self._tried:
            return f"No {which} {self.package} was tried, out of {among}.{why}"
        said = [f"No {which} {self.package} was found without this {self.case.trouble}, among {among}."]
        same = "Has it too" if self.case.diagnosis.kind in REGRESSIONS else "Fails the same way"
        for answer, label in ((True, same), (None, "Gave no answer")):
            if named := [str(self.releases[at]) for at in sorted(self._tried) if self._answers[at] is answer]:
                said.append(f"{label}: {', '.join(named)}.")
        if untried := len(self.releases) - len(self._answers):
            said.append(f"Not tried: {counted(untried, 'release')}.{why}")
        return " ".join(said)

    def _what(self, position: int, cell: Cell) -> str:
        moved = moved_too(self.case.cell, cell, [self.package]) if cell.lock else {}
        return self._label(position) + moved_label(moved)

    def _label(self, position: int) -> str:
        return f"{self.package} {self.releases[position]}"
