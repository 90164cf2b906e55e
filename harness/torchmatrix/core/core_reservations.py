"""Gives a timed cell physical cores of its own, by moving all our other processes to the remaining ones. Linux only.

Runs that share a store find each other's processes and reservations in its folder of locks. No one is asked to move
or waited for, so a cell in the middle of a long compilation holds up no timing.
"""

import contextlib
import os
import time
import uuid
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import psutil
from pydantic import BaseModel, ValidationError

from torchmatrix.core.files import digest, take_lock, try_lock
from torchmatrix.core.machine import Core, cores_for_timing
from torchmatrix.core.processes import children_of, process_tree, wait_for_lock

_WAITING_FOR = "a core to time a cell on"
_AT_WORK = (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)


class _Entry(BaseModel):
    """A run has its host and the CPUs that it may use. A reservation has its workers and the CPUs that they get."""

    pids: list[int]
    cpus: frozenset[int]


@dataclass(frozen=True)
class _Held:
    file: Path
    entry: _Entry


class CoreReservations:
    """Until it is closed, other runs may move the processes that this one starts."""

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
        """Those workers and their descendants run on `count` cores, and nothing else of ours does."""
        with contextlib.ExitStack() as held:
            held.callback(self._rearrange)
            with wait_for_lock(self._folder / "queue", _WAITING_FOR):
                while in_the_way := self._try_to_reserve(count, workers, held):
                    wait_for_lock(in_the_way, _WAITING_FOR, shared=True).close()
            yield

    def _try_to_reserve(self, count: int, workers: Collection[int], held: contextlib.ExitStack) -> Path | None:
        """Or else returns a reservation to wait for."""
        with self._table_locked():
            others = [one for one in self._live("reservation") if one.entry.cpus & self._allowed]
            taken = _cpus_of(others)
            free = [core for core in cores_for_timing() if not core & taken]
            chosen = frozenset().union(*_nearest_first(free, workers)[:count])
            timed = {*workers, *(pid for one in others for pid in one.entry.pids)}
            leaves_none = not self._allowed - taken - chosen
            if others and (len(free) < count or (leaves_none and self._is_other_work_running(timed))):
                return others[-1].file  # the newest, since an old one may hang until its timeout
            held.enter_context(self._publish("reservation", _Entry(pids=list(workers), cpus=chosen)))
            self._move_everyone()
        return None

    def _rearrange(self) -> None:
        with self._table_locked():
            self._move_everyone()

    def _move_everyone(self) -> None:
        reservations = self._live("reservation")
        reserved = {pid: one.entry.cpus for one in reservations for pid in one.entry.pids}
        taken = _cpus_of(reservations)
        for child, allowed in self._children_of_runs():
            _move(child, reserved.get(child) or allowed - taken or allowed)

    def _is_other_work_running(self, timed: Collection[int]) -> bool:
        others = (pid for child, _ in self._children_of_runs() if child not in timed for pid in process_tree(child))
        return any(map(_is_at_work, others))

    def _children_of_runs(self) -> Iterator[tuple[int, frozenset[int]]]:
        """Workers and installers lead sessions of their own. A notebook's other children are not ours to move."""
        for run in self._live("run"):
            for child in children_of(run.entry.pids[0]):
                with contextlib.suppress(OSError):
                    if os.getsid(child) == child:
                        yield child, run.entry.cpus

    def _table_locked(self) -> IO[bytes]:
        """Not interruptible, since it is held for milliseconds and is needed to clean up."""
        return take_lock(self._folder / "table")

    def _publish(self, kind: str, entry: _Entry) -> IO[bytes]:
        """It counts until the file is closed, or its process dies."""
        file = take_lock(self._folder / f"{kind}-{time.time_ns()}-{uuid.uuid4().hex}")
        file.write(entry.model_dump_json().encode())
        file.flush()
        return file

    def _live(self, kind: str) -> list[_Held]:
        """The oldest first."""
        found = []
        for file in sorted(self._folder.glob(f"{kind}-*")):
            if ended := try_lock(file, shared=True):
                with ended:
                    file.unlink()
            else:
                with contextlib.suppress(ValidationError):  # written to a full disk
                    found.append(_Held(file, _Entry.model_validate_json(file.read_bytes())))
        return found


def _pid_namespace() -> str:
    """Containers and machines may share a store, and one's process ids mean nothing in another."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text(encoding="utf-8")
    return digest(boot, Path("/proc/self/ns/pid").readlink())


def _cpus_of(reservations: Collection[_Held]) -> frozenset[int]:
    return frozenset().union(*(one.entry.cpus for one in reservations))


def _nearest_first(cores: list[Core], workers: Collection[int]) -> list[Core]:
    """The kernel has already put the cell where other programs leave room."""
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
