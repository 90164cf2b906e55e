"""Splits a plan by environment, in the same way on every machine."""

import dataclasses
import re
from collections.abc import Collection, Iterator, Sequence

from torchmatrix.core.errors import UsageError
from torchmatrix.core.files import digest
from torchmatrix.core.packages import split_axes
from torchmatrix.plan.cells import Cell
from torchmatrix.plan.planner import Plan
from torchmatrix.records.results import Shard

MOST_SHARDS = 1000


def parse_shard(text: str) -> tuple[int, int]:
    written = re.fullmatch(r"\s*(\d{1,4})\s*/\s*(\d{1,4})\s*", text)
    if not written or not 1 <= int(written[1]) <= int(written[2]) <= MOST_SHARDS:
        raise UsageError(
            f"--shard cannot be {text!r}. Write I/N, like 2/3, with I from 1 to N and N up to {MOST_SHARDS}."
        )
    return int(written[1]), int(written[2])


def environment_numbers(cells: Sequence[Cell]) -> dict[str, int]:
    """The number of each cell's environment, by its id. Neighbouring numbers share a torch, and so its download."""
    leaders: dict[object, object] = {}

    def leader(tie: object) -> object:
        while leaders.setdefault(tie, tie) != tie:
            tie = leaders[tie]
        return tie

    for cell in cells:
        for tie in _ties(cell):
            leaders[leader(cell.id)] = leader(tie)
    numbers: dict[object, int] = {}
    in_order = sorted(cells, key=lambda cell: (cell.context, cell.requested.get("torch", ""), _asked_for(cell)))
    return {cell.id: numbers.setdefault(leader(cell.id), len(numbers)) for cell in in_order}


def _asked_for(cell: Cell) -> str:
    """What it asks of its export environment, which the cells of all its runtimes share."""
    return str([sorted(split_axes(cell.requested)[0].items()), sorted(set(cell.requirements)), cell.environment])


def _ties(cell: Cell) -> Iterator[object]:
    """What puts cells in one shard if they share it. The first needs no index, so trouble there moves no cell."""
    yield _asked_for(cell)
    if cell.lock:
        yield str([sorted(cell.lock.packages.items()), cell.requested.get("python"), cell.environment])
    yield from (*cell.context_for, *(older.id for older in cell.references))


def take_shard(plan: Plan, numbers: dict[str, int], number: int, count: int) -> Plan:
    used = sorted({numbers[cell.id] for cell in plan.cells})
    ours = {environment for place, environment in enumerate(used) if place * count // len(used) == number - 1}
    split = sorted((cell.id, numbers[cell.id], [c.version for c in cell.choices.values()]) for cell in plan.cells)
    shard = Shard(number=number, count=count, plan=digest(split, plan.machine)[:12])
    empty = f"Shard {number}/{count} has no cell, since there are only {len(used)} environments. Use fewer shards."
    notes = [*plan.notes, empty] if used and not ours else plan.notes
    part = narrowed(plan, {cell.id for cell in plan.cells if numbers[cell.id] in ours})
    return dataclasses.replace(part, shard=shard, notes=notes)


def narrowed(plan: Plan, ids: Collection[str]) -> Plan:
    ours, others = ([cell for cell in plan.cells if (cell.id in ids) is wanted] for wanted in (True, False))
    return dataclasses.replace(plan, cells=ours, elsewhere=others)
