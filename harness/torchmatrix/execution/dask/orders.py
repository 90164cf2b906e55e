"""What the host asks of a Dask worker, and what it gets back."""

from typing import Literal

from pydantic import BaseModel

from torchmatrix.compare.slowdowns import Suspect
from torchmatrix.execution.cache.dependencies import Read
from torchmatrix.plan.saved_plan import SavedPlan
from torchmatrix.records.cell import CellResult

# Files in the folder of a task.
SELECTION = "selection.json"
ORDER = "order.json"
REPLY = "reply.json"
FILES = "files"  # the folder below which the project keeps its paths


class Action(BaseModel):
    """The name of an Executor's method, and those of its arguments that are not cells."""

    method: Literal["run", "retry", "forget", "confirm_speed"]
    fresh: bool = False
    suspects: list[Suspect] = []
    share: float = 1


class Order(BaseModel):
    plan: SavedPlan
    cells: list[str]  # ids in that plan
    action: Action


class Reply(BaseModel):
    machine: dict[str, str]
    notes: list[str]
    results: dict[str, CellResult] = {}  # by the ids of the order
    logs: dict[str, str] = {}  # likewise
    reads: dict[str, list[Read]] = {}  # likewise: the project's folders that were listed, and paths that were missing
    suspects: list[Suspect] = []
    worker: str | None = None  # its address
