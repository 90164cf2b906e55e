"""The part of a plan that this machine is to run."""

import dataclasses

from torchmatrix.config.matrix import Matrix
from torchmatrix.config.selection import Selection
from torchmatrix.environments.toolbox import Toolbox
from torchmatrix.plan.planner import Plan, make_plan
from torchmatrix.plan.required import check_required
from torchmatrix.plan.saved_plan import SavedPlan
from torchmatrix.plan.shards import environment_numbers, parse_shard, take_shard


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
