"""The threads of a run: one for each slot, which runs cells from the queue, and one that builds environments ahead."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future

from torchmatrix.core.errors import HarnessError
from torchmatrix.core.processes import OutOfTime, announce_wait
from torchmatrix.core.run_scope import current_scope, thread_pool
from torchmatrix.core.timing_lock import timing_lock
from torchmatrix.environments.toolbox import Toolbox
from torchmatrix.execution.pipeline.slot import WorkerSlot
from torchmatrix.execution.schedule.queue import CellQueue
from torchmatrix.plan.cells import Cell


class Dispatcher:
    """Runs a queue in slots. `brought_on` gives the cells that are to follow a finished one."""

    def __init__(
        self, queue: CellQueue, run: Callable[[WorkerSlot, Cell], None], brought_on: Callable[[Cell], list[Cell]]
    ) -> None:
        self._queue = queue
        self._run = run
        self._brought_on = brought_on
        self._changed = threading.Condition()
        self._is_stopping = False

    def work_through(self, slots: Sequence[WorkerSlot]) -> None:
        # First those whose warm worker is wanted, then those without one.
        in_order = sorted(slots, key=lambda slot: (not self._queue.wants(slot.key), slot.key is not None))
        first_cells = [self._queue.take(slot.key) for slot in in_order]
        with thread_pool(len(slots)) as pool:
            list(pool.map(self._work_in, in_order, first_cells))

    def _work_in(self, slot: WorkerSlot, first: Cell | None) -> None:
        try:
            cell = first or self._next_for(slot)
            while cell:
                self._run(slot, cell)
                cell = self._finish(slot, cell)
        except BaseException as error:
            if not isinstance(error, OutOfTime):
                current_scope().cancelled.set()  # the other slots stop too
            with self._changed:
                self._is_stopping = True
                self._changed.notify_all()
            slot.close()
            raise

    def _finish(self, slot: WorkerSlot, cell: Cell) -> Cell | None:
        """Ends a cell, and returns the slot's next. With its worker warm, this slot has the first choice."""
        with self._changed:
            self._queue.done(cell)
            if later := self._brought_on(cell):
                self._queue.add(later)
            self._changed.notify_all()
            return self._next_for(slot)

    def _next_for(self, slot: WorkerSlot) -> Cell | None:
        with self._changed:
            while not (self._is_stopping or self._queue.is_finished):
                if cell := self._queue.take(slot.key):
                    return cell
                if self._queue.is_short_of_memory:
                    announce_wait("memory: fewer cells run at once than there are cores")
                    slot.close()
                self._changed.wait()
        return None


@contextlib.contextmanager
def building_ahead(cells: Sequence[Cell], tools: Toolbox) -> Iterator[Future[None]]:
    """Builds environments while earlier cells run, as long as the store has room to keep each until its turn."""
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
