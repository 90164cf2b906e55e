"""For each model and back end, the newest stack that was seen to work: in a cell, in the baseline or in a trial."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from packaging.version import Version

from torchmatrix.analysis.changes import edited_files
from torchmatrix.analysis.wording import backend_label, shown_versions, stack_label, versions_label
from torchmatrix.core.packages import is_runtime_axis, package_of
from torchmatrix.core.records import CellResult, Diagnosis, Results, Status, Trial
from torchmatrix.report.requirements import requirement_files


@dataclass(frozen=True)
class Seen:
    """One run of the whole model."""

    status: Status
    versions: dict[str, str]  # those that tell it from the others
    label: str
    link: str  # the id of its cell, or of its diagnosis on the page
    source: str  # empty for a cell of this run
    run: CellResult | Trial

    @property
    def files(self) -> dict[str, str]:
        run = self.run
        if isinstance(run, Trial):
            return requirement_files(run.python, run.packages, run.runtime_packages, forced=run.forced)
        return requirement_files(run.python_version, run.packages, run.runtime_packages)


@dataclass(frozen=True)
class Working:
    model: str
    backend: str
    best: Seen | None  # it only converted, if none passed
    newer_fail: bool


def newest_working(results: Results) -> list[Working]:
    lines: defaultdict[object, list[CellResult]] = defaultdict(list)
    for cell in results.cells:
        lines[cell.line].append(cell)
    elsewhere: defaultdict[object, list[Seen]] = defaultdict(list)
    for cell, seen in (*_in_the_baseline(results), *_in_trials(results)):
        elsewhere[cell.line].append(seen)
    return [_best_of(cells, elsewhere[line]) for line, cells in lines.items()]


def _of_cell(cell: CellResult, source: str = "") -> Seen:
    versions = shown_versions(cell)
    return Seen(cell.status, versions, stack_label(versions, cell.environment), cell.id, source, cell)


def _in_the_baseline(results: Results) -> Iterator[tuple[CellResult, Seen]]:
    """Only where the model and the packages do not already have another answer today."""
    if not results.baseline:
        return
    olds = {old.identity: old for old in (*results.baseline.cells, *results.baseline.other_cells)}
    for cell in results.cells:
        old = olds.get(cell.baseline or "")
        if old and old.packages and not old.flaky and not edited_files(old, cell):
            is_contradicted = cell.failed and (old.packages, old.runtime_packages) == (
                cell.packages,
                cell.runtime_packages,
            )
            if not is_contradicted:
                yield cell, _of_cell(old, "in the baseline")


def _in_trials(results: Results) -> Iterator[tuple[CellResult, Seen]]:
    by_id = results.by_id
    for number, diagnosis in enumerate(results.diagnoses, 1):
        if (cell := by_id.get(diagnosis.cell)) and not diagnosis.flaky:
            for trial in diagnosis.evidence:
                if trial.whole_model and trial.packages:
                    versions = _telling_versions(trial, cell, diagnosis)
                    link = f"diagnosis-{number}"
                    yield cell, Seen(trial.status, versions, versions_label(versions), link, "in a trial", trial)


def _telling_versions(trial: Trial, cell: CellResult, diagnosis: Diagnosis) -> dict[str, str]:
    names = [*shown_versions(cell), *(way.package for way in diagnosis.ways_out), diagnosis.blame or ""]
    exporting = {**trial.packages, "python": trial.python}
    found = {
        name: (trial.runtime_packages if is_runtime_axis(name) else exporting).get(package_of(name)) for name in names
    }
    return {name: version for name, version in found.items() if version}


def _best_of(line: Sequence[CellResult], elsewhere: Sequence[Seen]) -> Working:
    selected = next((cell for cell in line if not cell.context), line[0])
    # The earlier side of an upgrade between git refs may be another model.
    ran = [_of_cell(cell) for cell in line if cell.packages and not edited_files(cell, selected)]
    everywhere = [*ran, *elsewhere]
    axes = list(dict.fromkeys(["torch", *(name for seen in everywhere for name in seen.versions if name != "python")]))

    def age(seen: Seen) -> list[Version]:
        versions = seen.run.packages | seen.versions
        return [*(Version(versions.get(name, "0")) for name in axes), Version(seen.run.python or "0")]

    flaky = {cell.id for cell in line if cell.flaky}
    good = [seen for seen in everywhere if seen.status in ("pass", "converted") and seen.link not in flaky]
    best = max(good, key=lambda seen: (seen.status == "pass", age(seen), not _is_forced(seen)), default=None)
    failed = [_of_cell(cell) for cell in line if cell.failed and cell.packages]
    newer_fail = any(not best or age(seen) > age(best) for seen in failed)
    return Working(
        selected.model, backend_label(selected.backend_title, selected.options, selected.place), best, newer_fail
    )


def _is_forced(seen: Seen) -> bool:
    return isinstance(seen.run, Trial) and seen.run.forced
