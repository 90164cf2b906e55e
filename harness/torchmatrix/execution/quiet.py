"""Keeps all our other work still while a cell is timed, in this run and any other on the store."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

from torchmatrix.processes import POLL_SECONDS, check_interrupted, wait_for_lock

TakeTurn = Callable[[bool | None], None]


@contextlib.contextmanager
def working(store_root: Path, *, alone: bool = False) -> Iterator[TakeTurn]:
    """Work beside others. The yielded function waits for a turn alone, or beside others; None steps out."""
    room, door = store_root / "locks" / "machine", store_root / "locks" / "machine-door"
    with contextlib.ExitStack() as held:

        def take_turn(alone: bool | None) -> None:
            held.close()
            if alone is None:
                return
            # Whoever waits to be alone holds the door, so that no new work slips in first.
            with wait_for_lock(door):
                held.enter_context(wait_for_lock(room, shared=not alone))

        take_turn(alone)
        yield take_turn


class Relay:
    """Lets two cells run by turns. Neither goes on until the other is waiting too, or has ended.

    It keeps the machine between their turns, or each would wait for a whole step of another run.
    """

    def __init__(self, store_root: Path) -> None:
        self._store_root = store_root
        self._machine: contextlib.ExitStack | None = None
        self._changed = threading.Condition()
        self._waiting: deque[int] = deque()
        self._runners = 2

    @contextlib.contextmanager
    def working(self) -> Iterator[TakeTurn]:
        """As the function of that name, which would wait for ever on the machine that the relay keeps."""
        self._release()
        with working(self._store_root) as take_turn:

            def release_and_take_turn(alone: bool | None) -> None:
                if alone is not None:
                    self._release()
                take_turn(alone)

            yield release_and_take_turn

    def wait(self) -> None:
        me = threading.get_ident()
        with self._changed:
            self._waiting.append(me)
            self._changed.notify_all()
            try:
                while self._waiting[0] != me or len(self._waiting) < self._runners:
                    self._changed.wait(POLL_SECONDS)
                    check_interrupted()
                if not self._machine:
                    held = contextlib.ExitStack()
                    held.enter_context(working(self._store_root, alone=True))
                    self._machine = held
            finally:
                self._waiting.remove(me)

    def _release(self) -> None:
        with self._changed:
            if self._machine:
                self._machine.close()
                self._machine = None

    def leave(self) -> None:
        self._release()
        with self._changed:
            self._runners -= 1
            self._changed.notify_all()
