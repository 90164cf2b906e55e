"""Compares a model's own eager outputs across an upgrade, on the same weights and inputs."""

import dataclasses
from collections.abc import Sequence

from torchmatrix.analysis.fault import Fault
from torchmatrix.analysis.upgrade import ran_in_eager_torch
from torchmatrix.diagnosis.lab import Case, Lab, as_evidence, trial_of
from torchmatrix.environments.locking import package_name
from torchmatrix.plan.backends import built_in
from torchmatrix.plan.cells import Cell
from torchmatrix.plan.targets import CPU
from torchmatrix.records import Diagnosis, EagerComparison
from torchmatrix.report.wording import outcome_label
from torchmatrix.worker.protocol import Probe


def compare_eager_outputs(lab: Lab, pairs: Sequence[tuple[Cell, Cell]]) -> tuple[list[EagerComparison], list[Case]]:
    """Once for back ends that share their versions. Also returns a case for each model whose outputs shifted."""
    chosen: dict[object, tuple[Cell, Cell]] = {}
    for before, after in sorted(pairs, key=lambda pair: pair[0].backend.name != "eager"):
        if all(ran_in_eager_torch(lab.runner.results[cell]) for cell in (before, after)):
            chosen.setdefault((before.model.name, _what_it_runs_on(before), _what_it_runs_on(after)), (before, after))
    recordings, replays = [], []
    for number, (before, after) in enumerate(chosen.values()):
        folder = str(lab.scratch / f"eager-{number}")
        recordings.append(trial_of(_eager(before), "before the upgrade, to record it", Probe(record=folder)))
        replays.append(
            trial_of(_eager(after), "after the upgrade, on the same weights and inputs", Probe(replay=folder))
        )
    comparisons, cases = [], []
    for (before, after), recording, replay, recorded in zip(
        chosen.values(), recordings, replays, lab.runner.run(recordings), strict=True
    ):
        evidence = [as_evidence(recording.purpose, recorded, None)]
        comparison = EagerComparison(model=after.model.name, outcome="unknown", message="", evidence=evidence)
        comparisons.append(comparison)
        if recorded.status != "pass":
            comparison.message = f"Before the upgrade, it {outcome_label(recorded)}."
            continue
        (result,) = lab.runner.run([replay])
        comparison.evidence.append(
            as_evidence(replay.purpose, result, {"pass": False, "mismatch": True}.get(result.status))
        )
        comparison.max_abs_error = result.max_abs_error
        if result.status == "pass":
            comparison.outcome, comparison.message = "same", "They agree on the same weights and inputs."
        elif result.status != "mismatch":
            comparison.message = f"With the earlier weights and inputs, it {outcome_label(result)}."
        else:
            said = (result.message or "").partition(" The tolerance is")[0].partition(" No tolerance")[0]
            comparison.outcome, comparison.message = "shifted", said.replace("eager torch gives", "it gave")
            diagnosis = Diagnosis(
                cell=after.id,
                cells=[],
                other_side=before.id,
                kind="shifted",
                subject=f"{after.model.name} in eager torch",
                message=comparison.message,
            )
            cases.append(
                Case(lab, replay, dataclasses.replace(recording, probe=replay.probe), Fault(result), diagnosis)
            )
    return comparisons, cases


def _what_it_runs_on(cell: Cell) -> tuple[tuple[str, str | None], ...]:
    own = map(package_name, cell.backend.requirements_for(cell.torch, cell.options))
    needed = map(package_name, (*cell.model.requirements, *cell.model.project_requirements))
    names = {"torch", "torchvision", *needed, *(cell.axes.keys() - own)}
    return tuple((name, cell.versions.get(name)) for name in sorted(names))


def _eager(cell: Cell) -> Cell:
    """In the same environment, which is built and warm."""
    target = CPU  # where the reference of every target is computed
    return dataclasses.replace(cell, backend=built_in()["eager"], options={}, target=target)
