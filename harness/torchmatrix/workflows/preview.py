"""`torchmatrix plan`: what a run would do. It installs nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from torchmatrix.config.selection import Selection
from torchmatrix.core.errors import HarnessError, UsageError
from torchmatrix.core.files import write_atomically
from torchmatrix.core.own_files import check_replaceable
from torchmatrix.environments.toolbox import Toolbox
from torchmatrix.execution.result_cache import ResultCache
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

    @property
    def exit_code(self) -> int:
        selected = [cell for cell in self.plan.cells if not cell.context]
        in_trouble = any(isinstance(cell.problem, HarnessError) for cell in selected)
        return 3 if in_trouble or not any(cell.lock for cell in selected) else 0


def preview_plan(selection: Selection, save: Path | None, announce: Callable[[str], None]) -> Preview:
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
