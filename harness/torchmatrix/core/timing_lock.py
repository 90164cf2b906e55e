"""Pauses all our other work while a cell is timed, in this run and in any other that shares the store."""

import contextlib
import enum
import threading
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

from torchmatrix.core.processes import POLL_SECONDS, check_interrupted, wait_for_lock

LOCK_NAME = "machine"


class Hold(enum.Enum):
    SHARED = enum.auto()  # for ordinary work
    EXCLUSIVE = enum.auto()  # for timing
    RELEASED = enum.auto()  # while the work happens elsewhere


SetHold = Callable[[Hold], None]


@contextlib.contextmanager
def timing_lock(store_root: Path, first: Hold = Hold.SHARED) -> Iterator[SetHold]:
    """Yields a function that gives the lock up and waits to hold it in another way."""
    lock, queue = store_root / "locks" / LOCK_NAME, store_root / "locks" / f"{LOCK_NAME}-door"
    with contextlib.ExitStack() as held:

        def set_hold(hold: Hold) -> None:
            held.close()
            if hold is Hold.RELEASED:
                return
            # Whoever waits to time something blocks the queue, so that no new work slips in first.
            with wait_for_lock(queue, "a cell that is next to be timed"):
                if hold is Hold.SHARED:
                    held.enter_context(wait_for_lock(lock, "a cell that is being timed", shared=True))
                else:
                    held.enter_context(wait_for_lock(lock, "other work to pause, so that a cell can be timed"))

        set_hold(first)
        yield set_hold


class Alternation:
    """Lets two cells run in turns. Neither goes on until the other is waiting too, or has ended.

    It keeps the timing lock between their turns, or each would wait for a whole step of another run.
    """

    def __init__(self, store_root: Path) -> None:
        self._store_root = store_root
        self._kept_lock: contextlib.ExitStack | None = None
        self._changed = threading.Condition()
        self._waiting: deque[int] = deque()
        self._cells_left = 2

    @contextlib.contextmanager
    def timing_lock(self) -> Iterator[SetHold]:
        """Like the function of that name, which would wait for ever on the lock that is kept here."""
        self._release()
        with timing_lock(self._store_root) as set_hold:

            def release_and_set_hold(hold: Hold) -> None:
                if hold is not Hold.RELEASED:
                    self._release()
                set_hold(hold)

            yield release_and_set_hold

    def wait_for_turn(self) -> None:
        me = threading.get_ident()
        with self._changed:
            self._waiting.append(me)
            self._changed.notify_all()
            try:
                while self._waiting[0] != me or len(self._waiting) < self._cells_left:
                    self._changed.wait(POLL_SECONDS)
                    check_interrupted()
                if not self._kept_lock:
                    held = contextlib.ExitStack()
                    held.enter_context(timing_lock(self._store_root, Hold.EXCLUSIVE))
                    self._kept_lock = held
            finally:
                self._waiting.remove(me)

    def leave(self) -> None:
        self._release()
        with self._changed:
            self._cells_left -= 1
            self._changed.notify_all()

    def _release(self) -> None:
        with self._changed:
            if self._kept_lock:
                self._kept_lock.close()
                self._kept_lock = None
