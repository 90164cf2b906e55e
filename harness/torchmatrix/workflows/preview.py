"""`torchmatrix plan`: what a run would do. It installs nothing."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from packaging.markers import Marker

from torchmatrix.config.selection import Selection
from torchmatrix.core.errors import HarnessError, UsageError, for_flag
from torchmatrix.core.files import write_atomically
from torchmatrix.core.own_files import check_replaceable
from torchmatrix.core.packages import comes_with_torch
from torchmatrix.environments.platforms import Platform, parse_platform
from torchmatrix.environments.toolbox import Toolbox
from torchmatrix.execution.cache.results import ResultCache
from torchmatrix.modelfiles.locks.project_lock import ProjectLock
from torchmatrix.plan.cells import Cell
from torchmatrix.plan.planner import Plan
from torchmatrix.plan.saved_plan import SavedPlan
from torchmatrix.plan.selected_plan import plan_part
from torchmatrix.targets.transports import read_matrix


@dataclass(frozen=True)
class Preview:
    plan: Plan
    tools: Toolbox
    cached: set[Cell]
    platform: Platform | None = None  # if it is not for this machine

    @property
    def exit_code(self) -> int:
        selected = [cell for cell in self.plan.cells if not cell.context]
        in_trouble = any(isinstance(cell.problem, HarnessError) for cell in selected)
        return 3 if in_trouble or not any(cell.lock for cell in selected) else 0


def preview_plan(
    selection: Selection, save: Path | None, announce: Callable[[str], None], platform: str | None = None
) -> Preview:
    if platform is not None:
        if save or selection.plan:
            raise UsageError("--platform only shows versions, and its plan cannot be run. Drop --save and --plan.")
        return _preview_for(platform, selection, announce)
    if save and (selection.shard or selection.plan):
        raise UsageError("--save writes the whole plan, newly resolved. Drop --shard and --plan.")
    if save:
        check_replaceable(save, "plan", "Name another file for --save.")
    matrix = read_matrix(selection)
    tools = Toolbox(announce, matrix.settings.indexes)
    # A saved plan must name Pythons that can really be had.
    plan = plan_part(matrix, selection, tools, obtain_pythons=bool(save))
    plan.notes[:0] = tools.index_cache.notes
    if save:
        write_atomically(save, SavedPlan.of(plan, matrix).model_dump_json(indent=1))
    cache = ResultCache(tools.store.root, matrix)
    return Preview(plan, tools, set() if selection.no_cache else {cell for cell in plan.cells if cache.get(cell)})


def _preview_for(name: str, selection: Selection, announce: Callable[[str], None]) -> Preview:
    with for_flag("--platform"):
        platform = parse_platform(name)
    matrix = read_matrix(selection)
    if not matrix.builds:
        raise UsageError("--platform is for environments that torchmatrix builds. Name a version with --torch.")
    for lock in filter(None, (model.lock for model in matrix.models)):
        _check_same_versions(lock, platform)
    tools = Toolbox(announce, matrix.settings.indexes, platform=platform)
    plan = plan_part(dataclasses.replace(matrix, existing=[]), selection, tools, obtain_pythons=False)
    plan.notes[:0] = tools.index_cache.notes
    if matrix.existing:
        plan.notes.append("Existing environments are left out, since they are on this machine.")
    return Preview(plan, tools, set(), platform)


def _check_same_versions(lock: ProjectLock, platform: Platform) -> None:
    """A lock file is read for this machine, so it would show versions that the other one does not get."""
    for entry in lock.entries:
        if entry.marker and entry.specifier and not entry.option and not comes_with_torch(entry.name):
            marker = Marker(entry.marker)
            for python in lock.pythons:
                here: dict[str, str | frozenset[str]] = {"python_version": python, "python_full_version": f"{python}.0"}
                here |= {"extras": lock.subset.extras, "dependency_groups": lock.subset.groups}
                if marker.evaluate(here) != marker.evaluate(here | platform.markers):
                    raise UsageError(
                        f"--platform: {lock.label} locks {entry.name} differently for {platform}. "
                        "Run `torchmatrix plan` on such a machine, or select models that do not use that file."
                    )
