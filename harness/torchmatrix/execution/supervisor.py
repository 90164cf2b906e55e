"""Starts a worker, and watches each of its cells for crashes, hangs and runaway memory."""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from torchmatrix.environments.store import GB
from torchmatrix.environments.variables import compute_variables, python_variables
from torchmatrix.errors import HarnessError
from torchmatrix.execution.observation import Observation, ending_of
from torchmatrix.plan.backends import WORKER
from torchmatrix.plan.cells import Cell
from torchmatrix.processes import check_interrupted, descendants, ending_with_us, kill_all
from torchmatrix.worker import protocol

IMPORT_SECONDS = 600
POLL_SECONDS = 0.02
LIMIT_CHECK_SECONDS = 0.1
STACK_DUMP_SECONDS = 0.2
NEARLY_FULL_BYTES = 50_000_000
# Apple's frameworks do not survive a fork.
START_METHOD = "spawn" if sys.platform == "darwin" else "fork"


@dataclass(frozen=True)
class Limits:
    seconds: float
    memory_bytes: int


def import_options(cell: Cell) -> dict[str, Any]:
    """The options that decide what a worker imports."""
    route = {name: value for name, value in cell.options.items() if name == "route"}
    return route | {"elsewhere": True} if cell.target.elsewhere else route


class Worker:
    def __init__(self, python: Path, cell: Cell, threads: int, log: Path) -> None:
        self.log = log
        backend, variables = cell.backend, python_variables(cell.existing)
        on_gpu = cell.target.kind == "cuda" or backend.needs_gpu
        variables |= compute_variables(threads, "cuda" if on_gpu else "cpu") | backend.environment
        if not cell.target.elsewhere:
            variables |= {name: os.path.expandvars(value) for name, value in cell.target.variables.items()}
        variables["PATH"] = os.pathsep.join([str(python.parent), *os.get_exec_path(variables)])
        # Its own, so that no compiled kernel comes from another environment or an earlier run.
        variables["TORCHINDUCTOR_CACHE_DIR"] = str(log.with_name("inductor"))
        method = START_METHOD if backend.fork and not on_gpu else "spawn"
        with log.open("wb") as output:
            self._process = subprocess.Popen(
                [python, WORKER / "__main__.py", "server", backend.file, method, json.dumps(import_options(cell))],
                env=variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=output,
                bufsize=0,
                start_new_session=True,
            )
        self._import_failure: Observation | None = None
        self._imported = False

    @property
    def usable(self) -> bool:
        return self._import_failure is not None or self._process.poll() is None

    def close(self) -> None:
        with self._process:
            self._end_tree()
            self._process.kill()

    def import_failure(self) -> Observation | None:
        """Waits for torch and the back end to be imported. If they cannot be, every cell shares that."""
        if not self._imported:
            self._import_failure = self._await_imports()
            self._imported = True
        return self._import_failure

    def was_killed_importing(self) -> bool:
        return self.import_failure() is not None and self._process.poll() == -signal.SIGKILL

    def run(
        self,
        folder: Path,
        limits: Limits,
        errand_seconds: float,
        on_stage: Callable[[str], None],
        take_turn: Callable[[bool, bool], None],
    ) -> Observation:
        seen = Observation({"stage": "import"})
        for name in (protocol.EVENTS, protocol.LOG):
            (folder / name).touch()
        assert self._process.stdin
        self._process.stdin.write(json.dumps(str(folder)).encode() + b"\n")
        pid, checked, heard = None, time.monotonic(), time.monotonic()
        clocks: defaultdict[str | None, float] = defaultdict(float)
        try:
            with (folder / protocol.EVENTS).open("rb") as events:
                while True:
                    started = time.monotonic()
                    reply = self._reply(protocol.pause_since(heard)) or {}
                    pid, position = reply.get("pid", pid), events.tell()
                    seen.read(events)
                    heard = time.monotonic() if events.tell() > position else heard
                    # A spawned cell's imports are as much off the clock as a forked one's.
                    errand = "import" if seen.facts["stage"] == "import" else seen.facts.get("errand")
                    # Capped, so that a suspended run or a sleeping laptop times nothing out.
                    clocks[errand] += min(time.monotonic() - started, 1)
                    seen.seconds = sum(clocks.values())
                    if "gone" in reply:
                        raise HarnessError(f"The worker itself ended. {ending_of(self._process.wait())}")
                    if "returncode" in reply:
                        if "outcome" not in seen.facts:
                            seen.end("crash", ending_of(reply["returncode"]))
                        return seen
                    if turn := seen.facts.pop("turn", None):
                        on_stage("waiting")
                        take_turn(turn["alone"], turn["after_partner"])
                        Path(turn["signal"]).touch()
                        heard = time.monotonic()
                        on_stage(seen.facts["stage"])
                    elif pid and started - checked > LIMIT_CHECK_SECONDS:
                        checked = started
                        on_stage(seen.facts["stage"])
                        allowed = {None: limits.seconds, "import": IMPORT_SECONDS}.get(errand, errand_seconds)
                        if self._stop_if_over(pid, clocks[errand] > allowed, limits, folder, seen):
                            return seen
        finally:
            if pid:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(pid, signal.SIGKILL)
            self._end_tree()

    def _await_imports(self) -> Observation | None:
        seen = Observation({"stage": "import"})
        deadline = time.monotonic() + IMPORT_SECONDS
        with ending_with_us(self._process.pid):  # until it is ready, it does not watch for our end itself
            while (reply := self._reply()) is None and time.monotonic() < deadline:
                pass
        if reply is None:
            seen.end("timeout", f"Still importing after {IMPORT_SECONDS} s.")
        elif "gone" in reply:
            seen.end("crash", ending_of(self._process.wait()))
        elif "outcome" in reply:
            seen.facts |= reply
        else:
            return None
        return seen

    def _reply(self, seconds: float = POLL_SECONDS) -> Mapping[str, Any] | None:
        check_interrupted()
        assert self._process.stdout
        if not select.select([self._process.stdout], [], [], seconds)[0]:
            return None
        line = self._process.stdout.readline()
        return json.loads(line) if line else {"gone": True}

    def _stop_if_over(self, pid: int, late: bool, limits: Limits, folder: Path, seen: Observation) -> bool:
        if "outcome" in seen.facts:  # it is about to exit
            return False
        if late:
            seen.end("timeout", f"No result within {limits.seconds:g} s. The log shows where it was.")
        elif _memory(descendants(self._process.pid), limits.memory_bytes) > limits.memory_bytes:
            seen.end("crash", f"Used more than the memory limit of {limits.memory_bytes / GB:.1f} GB.")
        elif (folder / protocol.LOG).stat().st_size > protocol.MAX_LOG_BYTES:
            seen.end("crash", f"Printed more than the limit of {protocol.MAX_LOG_BYTES // 10**6} MB.")
        else:
            return False
        with contextlib.suppress(ProcessLookupError):
            if late:
                os.kill(pid, signal.SIGUSR1)
                time.sleep(STACK_DUMP_SECONDS)
            os.kill(pid, signal.SIGKILL)
        while not self._reply():  # the exit status, which must not be taken for the next cell's
            pass
        return True

    def _end_tree(self) -> None:
        """Until none is left, since a process may fork while its siblings are being ended."""
        while alive := [process for process in descendants(self._process.pid) if _is_alive(process)]:
            kill_all(alive)
            time.sleep(0.01)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _memory(processes: list[psutil.Process], limit: int) -> int:
    """Resident sizes count shared pages once a fork, so a total past the limit is measured again, slowly."""

    def total(measure: Callable[[psutil.Process], int]) -> int:
        size = 0
        for process in processes:
            with contextlib.suppress(psutil.Error):
                size += measure(process)
        return size

    resident = total(lambda process: process.memory_info().rss)
    if resident > limit and len(processes) > 1 and sys.platform == "linux":
        return total(lambda process: process.memory_full_info().pss)
    return resident
