"""Keeps all our other work still while a cell is timed, in this run and any other on the store."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

from torchmatrix.processes import wait_for_lock


@contextlib.contextmanager
def working(store_root: Path) -> Iterator[Callable[[bool | None], None]]:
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

        take_turn(alone=False)
        yield take_turn
