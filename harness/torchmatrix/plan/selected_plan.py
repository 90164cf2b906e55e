"""The part of a plan that this machine is to run, checked against `require:`."""

import dataclasses
from collections.abc import Iterator, Sequence

from torchmatrix.config.matrix import Matrix, with_defaults
from torchmatrix.config.model_flags import listed_names
from torchmatrix.config.models import Model
from torchmatrix.config.selection import Selection
from torchmatrix.config.selectors import Selector
from torchmatrix.config.settings import Settings
from torchmatrix.core.errors import UsageError
from torchmatrix.environments.pythons.existing import Existing
from torchmatrix.environments.toolbox import Toolbox
from torchmatrix.plan.cells import Cell
from torchmatrix.plan.planner import Plan, all_cells, make_plan
from torchmatrix.plan.saved_plan import SavedPlan
from torchmatrix.plan.shards import environment_numbers, parse_shard, take_shard
from torchmatrix.worker.protocol.requests import ModelSource


def plan_part(matrix: Matrix, flags: Selection, tools: Toolbox, *, obtain_pythons: bool) -> Plan:
    shard = parse_shard(flags.shard) if flags.shard is not None else None
    if not flags.plan:
        plan = make_plan(matrix, tools, obtain_pythons=obtain_pythons)
        plan.notes.extend(check_required(matrix, plan.cells, tools))
        return take_shard(plan, environment_numbers(plan.cells), *shard) if shard else plan
    saved = SavedPlan.read(flags.plan)
    plan = saved.unlocked(matrix, flags)
    unchecked = check_required(dataclasses.replace(matrix, scope=plan.scope or matrix.scope), plan.cells, tools)
    plan.notes.extend(note for note in unchecked if note not in saved.notes)
    if shard:
        plan = take_shard(plan, {cell.id: cell.environment for cell in saved.cells}, *shard)
    return saved.locked(plan, tools, obtain_pythons=obtain_pythons)


def check_required(matrix: Matrix, cells: Sequence[Cell], tools: Toolbox) -> list[str]:
    """Refuses an entry under `require:` that no run could check, since it would pass for ever.

    `cells` are this run's, in every shard. Returns a note for each entry that only another run checks.
    """
    notes = []
    for number, entry in enumerate(matrix.settings.require, 1):
        if any(cell.may_be_in(entry) for cell in cells if not cell.context):
            continue
        if not any(_has_a_match(entry, settings, matrix, tools) for settings in _other_selections(matrix)):
            raise UsageError(
                f"Entry {number} under `require:` matches no cell of the matrix file, of its profiles or of this run, "
                "so it could never fail. Add its model, back end, target or version to the matrix, or remove it."
            )
        notes.append(f"Entry {number} under `require:` matches no selected cell, so it was not checked.")
    return notes


def _other_selections(matrix: Matrix) -> Iterator[Settings]:
    """The settings of each profile. Without flags, this run's cells stand for its own, with their versions locked."""
    for profile, settings in matrix.profiles.items():
        if matrix.scope.flags or profile != matrix.scope.profile:
            yield with_defaults(settings)


def _has_a_match(entry: Selector, settings: Settings, matrix: Matrix, tools: Toolbox) -> bool:
    # Only their names are wanted, and their files may not be on this machine.
    models = [dataclasses.replace(_stand_in(name, matrix), name=name) for name in listed_names(settings)]
    other = dataclasses.replace(matrix, settings=settings, models=models, flagged={}, existing=[], builds=True)
    other = dataclasses.replace(other, flags=Selection())
    cells = [cell for cell in all_cells(other, tools) if not any(map(cell.is_in, settings.exclude))]
    if any(isinstance(python, Existing) for python in settings.python):  # which may hold any versions
        entry = entry.model_copy(update={"torch": [], "torchvision": [], "python": [], "pins": {}})
    return any(cell.may_be_in(entry) for cell in cells)


def _stand_in(name: str, matrix: Matrix) -> Model:
    """The model itself if it is selected, since an artifact has other cells than the rest."""
    plain = dataclasses.replace(matrix.models[0], source=ModelSource("", "python"))
    return next((model for model in matrix.models if model.name == name), plain)
