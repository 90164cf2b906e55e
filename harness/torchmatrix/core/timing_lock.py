"""Keeps our other work away from a timed cell, in this run and in any other that shares the store."""

import contextlib
import enum
import os
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import IO

import psutil
from pydantic import BaseModel, ValidationError

from torchmatrix.core.files import digest, take_lock, try_lock
from torchmatrix.core.machine import Core, cores_for_timing
from torchmatrix.core.processes import (
    INTERRUPT_CHECK_SECONDS,
    check_interrupted,
    children_of,
    process_tree,
    wait_for_lock,
)

LOCK_NAME = "machine"
_WAITING_FOR = "a core to time a cell on"
_AT_WORK = (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)


class Hold(enum.Enum):
    SHARED = enum.auto()  # for ordinary work
    TIMING = enum.auto()  # on reserved cores, or else exclusive
    EXCLUSIVE = enum.auto()  # all other work pauses
    RELEASED = enum.auto()  # while the work happens elsewhere


SetHold = Callable[[Hold], None]
ReserveCores = Callable[[], contextlib.AbstractContextManager[None]]


@contextlib.contextmanager
def timing_lock(
    store_root: Path, first: Hold = Hold.SHARED, reserve_cores: ReserveCores | None = None
) -> Iterator[SetHold]:
    """Yields a function that gives the lock up and waits to hold it in another way."""
    lock, queue = store_root / "locks" / LOCK_NAME, store_root / "locks" / f"{LOCK_NAME}-door"
    with contextlib.ExitStack() as held:

        def set_hold(hold: Hold) -> None:
            held.close()
            if hold is Hold.RELEASED:
                return
            is_exclusive = hold is Hold.EXCLUSIVE or (hold is Hold.TIMING and not reserve_cores)
            # Whoever waits to have the machine blocks the queue, so that no new work slips in first.
            with wait_for_lock(queue, "a cell that is next to have the machine to itself"):
                if is_exclusive:
                    held.enter_context(wait_for_lock(lock, "other work to pause, so that a cell has the machine"))
                else:
                    held.enter_context(wait_for_lock(lock, "a cell that has the machine to itself", shared=True))
            if hold is Hold.TIMING and reserve_cores:
                held.enter_context(reserve_cores())

        set_hold(first)
        yield set_hold


class Alternation:
    """Lets two cells run in turns. Neither goes on until the other is waiting too, or has ended.

    It keeps the timing lock between their turns, so that both get the same cores and no other work comes between.
    """

    def __init__(self, store_root: Path, reserve_cores: ReserveCores | None = None, *, exclusive: bool = False) -> None:
        self._store_root = store_root
        self._reserve_cores = reserve_cores
        self._exclusive = exclusive
        self._kept_lock: contextlib.ExitStack | None = None
        self._changed = threading.Condition()
        self._waiting: deque[int] = deque()
        self._cells_left = 2
        self._first: int | None = None

    def go_first(self) -> None:
        """Gives the calling thread the first turn, even if the other is ready before it."""
        self._first = threading.get_ident()

    @contextlib.contextmanager
    def timing_lock(self) -> Iterator[SetHold]:
        """Stands in for the function of that name, which would wait for ever on the lock that is kept here."""
        self._release()
        with timing_lock(self._store_root, reserve_cores=None if self._exclusive else self._reserve_cores) as set_hold:

            def release_and_set_hold(hold: Hold) -> None:
                if hold is not Hold.RELEASED:
                    self._release()
                set_hold(hold)

            yield release_and_set_hold

    def wait_for_turn(self) -> None:
        me = threading.get_ident()
        with self._changed:
            if me == self._first:
                self._first = None
                self._waiting.appendleft(me)
            else:
                self._waiting.append(me)
            self._changed.notify_all()
            try:
                while self._waiting[0] != me or len(self._waiting) < self._cells_left:
                    self._changed.wait(INTERRUPT_CHECK_SECONDS)
                    check_interrupted()
                if not self._kept_lock:
                    self._kept_lock = self._take_lock()
            finally:
                self._waiting.remove(me)

    def leave(self) -> None:
        self._release()
        with self._changed:
            self._cells_left -= 1
            self._changed.notify_all()

    def _take_lock(self) -> contextlib.ExitStack:
        """Takes the lock for both cells. Cores are reserved even on a paused machine, since two may differ in speed."""
        with contextlib.ExitStack() as held:
            hold = Hold.SHARED if self._reserve_cores and not self._exclusive else Hold.EXCLUSIVE
            held.enter_context(timing_lock(self._store_root, hold))
            if self._reserve_cores:
                held.enter_context(self._reserve_cores())
            return held.pop_all()

    def _release(self) -> None:
        with self._changed:
            if self._kept_lock:
                self._kept_lock.close()
                self._kept_lock = None


class _Entry(BaseModel):
    """A run, with its host and the CPUs that it may use; or a reservation, with its workers and their CPUs."""

    pids: list[int]
    cpus: frozenset[int]


class CoreReservations:
    """Gives a timed cell physical cores of its own, by moving all our other processes to the rest. Linux only.

    Runs that share a store find each other in its folder of locks. Until this is closed, they may move the processes
    that this run starts. No one is waited for, so a cell in the middle of a long compilation holds up no timing.
    """

    def __init__(self, store_root: Path) -> None:
        self._folder = store_root / "locks" / "cores" / _pid_namespace()
        self._allowed = frozenset(os.sched_getaffinity(0))
        self._listed = contextlib.ExitStack()
        with self._table_locked():
            self._listed.enter_context(self._publish("run", _Entry(pids=[os.getpid()], cpus=self._allowed)))

    def close(self) -> None:
        self._listed.close()

    @contextlib.contextmanager
    def reserve(self, count: int, workers: Collection[int]) -> Iterator[None]:
        """Runs those workers and their descendants on `count` cores, and nothing else of ours there."""
        with contextlib.ExitStack() as held:
            held.callback(self._rearrange)
            with wait_for_lock(self._folder / "queue", _WAITING_FOR):
                while in_the_way := self._try_to_reserve(count, workers, held):
                    wait_for_lock(in_the_way, _WAITING_FOR, shared=True).close()
            yield

    def _try_to_reserve(self, count: int, workers: Collection[int], held: contextlib.ExitStack) -> Path | None:
        """Reserves the cores, or else returns a reservation to wait for."""
        with self._table_locked():
            others = {file: one for file, one in self._live("reservation").items() if one.cpus & self._allowed}
            taken = _cpus_of(others.values())
            free = [core for core in cores_for_timing() if not core & taken]
            chosen = frozenset().union(*_nearest_first(free, workers)[:count])
            timed = {*workers, *(pid for one in others.values() for pid in one.pids)}
            leaves_none = not self._allowed - taken - chosen
            if others and (len(free) < count or (leaves_none and self._is_other_work_running(timed))):
                return max(others)  # the newest, since an old one may hang until its timeout
            held.enter_context(self._publish("reservation", _Entry(pids=list(workers), cpus=chosen)))
            self._move_everyone()
        return None

    def _rearrange(self) -> None:
        with self._table_locked():
            self._move_everyone()

    def _move_everyone(self) -> None:
        reservations = self._live("reservation").values()
        reserved = {pid: one.cpus for one in reservations for pid in one.pids}
        taken = _cpus_of(reservations)
        for child, allowed in self._children_of_runs():
            _move(child, reserved.get(child) or allowed - taken or allowed)

    def _is_other_work_running(self, timed: Collection[int]) -> bool:
        others = (pid for child, _ in self._children_of_runs() if child not in timed for pid in process_tree(child))
        return any(map(_is_at_work, others))

    def _children_of_runs(self) -> Iterator[tuple[int, frozenset[int]]]:
        """The workers and installers of all runs. They lead sessions, unlike a notebook's other children."""
        for run in self._live("run").values():
            for child in children_of(run.pids[0]):
                with contextlib.suppress(OSError):
                    if os.getsid(child) == child:
                        yield child, run.cpus

    def _table_locked(self) -> IO[bytes]:
        """Locks the table. That cannot be interrupted, since it takes milliseconds and is needed to clean up."""
        return take_lock(self._folder / "table")

    def _publish(self, kind: str, entry: _Entry) -> IO[bytes]:
        """Lists an entry, which counts until the file is closed or its process dies."""
        file = take_lock(self._folder / f"{kind}-{time.time_ns()}-{uuid.uuid4().hex}")
        file.write(entry.model_dump_json().encode())
        file.flush()
        return file

    def _live(self, kind: str) -> dict[Path, _Entry]:
        """The entries of that kind that still count, by their files, whose names sort from oldest to newest."""
        found = {}
        for file in sorted(self._folder.glob(f"{kind}-*")):
            if ended := try_lock(file, shared=True):
                with ended:
                    file.unlink()
            else:
                with contextlib.suppress(ValidationError):  # written to a full disk
                    found[file] = _Entry.model_validate_json(file.read_bytes())
        return found


def _pid_namespace() -> str:
    """A name for where our process ids hold, since containers and machines may share a store."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text(encoding="utf-8")
    return digest(boot, Path("/proc/self/ns/pid").readlink())


def _cpus_of(reservations: Collection[_Entry]) -> frozenset[int]:
    return frozenset().union(*(one.cpus for one in reservations))


def _nearest_first(cores: list[Core], workers: Collection[int]) -> list[Core]:
    """The cores, with those first that the workers are on. The kernel has put them where there is room."""
    in_use = set()
    for pid in (pid for worker in workers for pid in process_tree(worker)[1:]):
        with contextlib.suppress(psutil.Error):
            in_use.add(psutil.Process(pid).cpu_num())
    return sorted(cores, key=lambda core: not core & in_use)


def _is_at_work(pid: int) -> bool:
    with contextlib.suppress(psutil.Error):
        return psutil.Process(pid).status() in _AT_WORK
    return False


def _move(root: int, cpus: frozenset[int]) -> None:
    for pid in process_tree(root):
        with contextlib.suppress(OSError):  # it has ended, or is another user's
            for thread in Path(f"/proc/{pid}/task").iterdir():
                with contextlib.suppress(ProcessLookupError):
                    os.sched_setaffinity(int(thread.name), cpus)
