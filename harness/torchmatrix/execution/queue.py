"""Decides which cell a free slot runs next."""

import threading
from collections import Counter, deque
from collections.abc import Iterable

from torchmatrix.execution.slot_workers import worker_key
from torchmatrix.plan.cells import Cell

WORTH_A_SECOND_WORKER = 2  # waiting cells; for fewer, importing torch again costs more than it saves


class CellQueue:
    """Hands a slot the next cell of its own environment, else an untouched one, else helps with a busy one."""

    def __init__(self, cells: Iterable[Cell]) -> None:
        self._waiting: dict[tuple[str, str], deque[Cell]] = {}
        self._slots: dict[int, tuple[str, str]] = {}
        self._lock = threading.Lock()
        for cell in cells:
            self._waiting.setdefault(worker_key(cell), deque()).append(cell)

    def wants(self, key: tuple[str, str] | None) -> bool:
        return key in self._waiting

    def take(self, own: tuple[str, str] | None) -> Cell | None:
        with self._lock:
            self._slots.pop(threading.get_ident(), None)
            busy = Counter(self._slots.values())
            open_keys = [
                key
                for key, cells in self._waiting.items()
                if cells and (key == own or not busy[key] or _worth_helping(cells))
            ]
            if not open_keys:
                return None
            key = min(open_keys, key=lambda key: (key != own, busy[key]))
            self._slots[threading.get_ident()] = key
            return self._waiting[key].popleft()


def _worth_helping(cells: deque[Cell]) -> bool:
    """Another target's runtime is started only once, and a model is exported once for all its runtimes."""
    return len(cells) >= WORTH_A_SECOND_WORKER and not cells[0].ships
