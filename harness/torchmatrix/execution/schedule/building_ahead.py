"""Builds the environments that cells will need, while earlier cells run."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future

from torchmatrix.core.errors import HarnessError
from torchmatrix.core.run_scope import thread_pool
from torchmatrix.core.timing_lock import timing_lock
from torchmatrix.environments.toolbox import Toolbox
from torchmatrix.plan.cells import Cell


@contextlib.contextmanager
def building_ahead(cells: Sequence[Cell], tools: Toolbox) -> Iterator[Future[None]]:
    """Only while the store has room, or it would drop an environment before its turn has come."""
    ended = threading.Event()

    def build_all() -> None:
        with contextlib.suppress(HarnessError, OSError):  # the cell will meet it too, and report it
            for cell in cells:
                if cell.lock and not cell.existing and not tools.store.has(cell.lock):
                    if ended.is_set() or not tools.store.has_room_for(cell.lock):
                        return
                    interpreter = tools.interpreters.obtain(cell.lock.python)
                    with timing_lock(tools.store.root), tools.store.use(cell.lock, interpreter, trial=cell.is_trial):
                        pass

    with thread_pool(1) as pool:
        building = pool.submit(build_all)
        try:
            yield building
        finally:
            ended.set()
        building.result()
