"""Compares a model's own eager outputs across an upgrade, on the same weights and inputs."""

import dataclasses
from collections.abc import Sequence

from torchmatrix.compare.delta import ran_in_eager_torch
from torchmatrix.config.backends import built_in
from torchmatrix.config.targets import CPU
from torchmatrix.core.packages import package_name, split_axes
from torchmatrix.diagnosis.blame.swaps import with_files_of
from torchmatrix.diagnosis.trials import Case, TrialRunner, as_evidence, experiment_on
from torchmatrix.judge.fault import Fault
from torchmatrix.judge.wording import listed, outcome_label
from torchmatrix.plan.cells import Cell
from torchmatrix.plan.recipe import Recipe
from torchmatrix.records.diagnoses import Diagnosis, EagerComparison
from torchmatrix.worker.protocol.requests import Probe


def compare_eager_outputs(
    runner: TrialRunner, pairs: Sequence[tuple[Cell, Cell]]
) -> tuple[list[EagerComparison], list[Case]]:
    """Compares each model once for each stack. Also returns a case for each model whose outputs shifted."""
    chosen: dict[object, tuple[Cell, Cell]] = {}
    for before, after in sorted(pairs, key=lambda pair: pair[0].backend.name != "eager"):
        if all(ran_in_eager_torch(runner.executor.results[cell]) for cell in (before, after)):
            chosen.setdefault((before.model.name, _what_it_runs_on(before), _what_it_runs_on(after)), (before, after))
    recordings, replays = [], []
    for number, (before, after) in enumerate(chosen.values()):
        folder = str(runner.scratch / f"eager-{number}")
        # With the later side's files, since an edit may change the outputs on purpose.
        same_files = _eager(with_files_of(after, before))
        recordings.append(experiment_on(same_files, "before the upgrade, to record it", Probe(record=folder)))
        replays.append(
            experiment_on(_eager(after), "after the upgrade, on the same weights and inputs", Probe(replay=folder))
        )
    comparisons, cases = [], []
    for (before, after), recording, replay, recorded in zip(
        chosen.values(), recordings, replays, runner.executor.run(recordings), strict=True
    ):
        if recorded.status != "pass" and before.model.source != after.model.source:  # they need the later packages
            recording = _eager(before).for_work(recording.work)
            (recorded,) = runner.executor.run([recording])
        evidence = [as_evidence(recording.work.description, recorded, None)]
        comparison = EagerComparison(model=after.model.name, outcome="unknown", message="", evidence=evidence)
        comparisons.append(comparison)
        if recorded.status != "pass":
            comparison.message = f"Before the upgrade, it {outcome_label(recorded)}."
            continue
        (result,) = runner.executor.run([replay])
        comparison.evidence.append(
            as_evidence(replay.work.description, result, {"pass": False, "mismatch": True}.get(result.status))
        )
        comparison.max_abs_error = result.max_abs_error
        if result.status == "pass":
            comparison.outcome, comparison.message = "same", "They agree on the same weights and inputs."
        elif result.status != "mismatch":
            comparison.message = f"With the earlier weights and inputs, it {outcome_label(result)}."
        else:
            size = f", and reaches {result.max_abs_error:.2g}" if result.max_abs_error else ""
            outputs = listed(result.wrong_outputs or ["an output"], "output")
            comparison.outcome, comparison.message = "shifted", f"The difference is in {outputs}{size}."
            diagnosis = Diagnosis(
                cell=after.id,
                cells=[],
                other_side=before.id,
                kind="shifted",
                subject=f"{after.model.name} in eager torch",
                message=comparison.message,
            )
            cases.append(Case(runner, replay, recording.for_work(replay.work), Fault(result), diagnosis))
    return comparisons, cases


def _what_it_runs_on(cell: Cell) -> tuple[tuple[str, str | None], ...]:
    own = map(package_name, cell.export_env.backend_requirements)
    needed = map(package_name, (*cell.model.requirements, *cell.model.project_requirements))
    names = {"torch", "torchvision", *needed, *(split_axes(cell.axes)[0].keys() - own)}
    return tuple((name, cell.versions.get(name)) for name in sorted(names))


def _eager(cell: Cell) -> Cell:
    """The cell in eager torch, in the same environment, which is built and warm."""
    source = dataclasses.replace(cell.model.source, artifact=None, artifact_format="")
    eager = cell.with_spec(
        model=dataclasses.replace(cell.model, source=source),
        recipe=Recipe.of(built_in()["eager"], {}),
        target=CPU,  # where the reference of every target is computed
        choices=cell.export_env.choices,
    )
    return dataclasses.replace(eager, axes=split_axes(cell.axes)[0], runtime_lock=None)
