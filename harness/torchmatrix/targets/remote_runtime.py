"""One runtime on one target, started once and given cell after cell."""

import contextlib
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from torchmatrix.core.errors import ConnectionLost, HarnessError, Unavailable
from torchmatrix.core.packages import RELEASED_WITH_TORCH
from torchmatrix.core.timing_lock import SetHold
from torchmatrix.plan.cells import Cell
from torchmatrix.targets.connection import SLOWEST_BYTES_PER_SECOND, Connection
from torchmatrix.targets.observation import Observation
from torchmatrix.targets.remote import RemoteTransport
from torchmatrix.targets.remote_target import RemoteTarget
from torchmatrix.worker import protocol
from torchmatrix.worker.protocol.messages import Message, Reason, RemoteExited, RemoteReady, Stop
from torchmatrix.worker.protocol.stages import stop_for_exit
from torchmatrix.worker.protocol.store import names_in


@dataclass(frozen=True)
class _Server:
    connection: Connection
    greeting: RemoteReady


class RemoteRuntime:
    def __init__(self, transport: RemoteTransport[Any], cell: Cell, threads: int, scratch: Path) -> None:
        self._transport = transport
        self._target: RemoteTarget = transport.target
        self._first_cell = cell
        self._threads = threads
        self._scratch = scratch
        self._held = contextlib.ExitStack()
        self._server: _Server | None = None
        self._starts = 0

    def close(self) -> None:
        self._server = None
        self._held.close()

    def run(
        self,
        cell: Cell,
        folder: Path,
        most_calls: int,
        timeout: float,
        seen: Observation,
        on_stage: Callable[[str], None],
        set_hold: SetHold,
    ) -> None:
        """Carries over the folder's request and artifact, and adds what happened there to what was seen here."""
        on_stage(f"starting the runtime on {self._target.name}")
        self._check_pins(cell, self._transport.with_retries(self._running_server).greeting)
        on_stage("waiting")
        files = names_in(folder)
        with self._transport.reserve(set_hold):
            on_stage(f"on {self._target.name}")
            began, starts = time.monotonic(), self._starts
            exited = self._transport.with_retries(lambda: self._request(folder, files, most_calls * timeout))
            seen.seconds += time.monotonic() - began
        greeting = self._running_server().greeting
        log = self._read_files(folder, seen, greeting, restarts=self._starts - starts)
        seen.remote_machine = self._transport.describe() | {"python": greeting.python}
        seen.remote_packages = self._runtime_packages(greeting)
        if not seen.ending:
            seen.ending = self._explain_exit(exited, seen.stage, log, timeout)
        if not seen.ran and exited.free_bytes < protocol.NEARLY_FULL_BYTES:
            said = f"The disk of {self._target.name} is full. Free some space, or name another `folder`."
            seen.stop(Reason.OWN_TROUBLE, said)

    def _request(self, folder: Path, files: list[str], seconds: float) -> RemoteExited:
        size = sum((folder / name).stat().st_size for name in files)
        patience = protocol.IMPORT_SECONDS + seconds + size / SLOWEST_BYTES_PER_SECOND
        connection = self._running_server().connection
        try:
            reply = connection.talk(lambda: connection.request(folder, files), patience)
        except BaseException:
            self.close()
            raise
        assert isinstance(reply, RemoteExited)
        return reply

    def _running_server(self) -> _Server:
        if not self._server:
            self._starts += 1
            try:
                self._server = self._start_server()
            except BaseException:
                self.close()
                raise
            self._server.connection.keep_alive()
        return self._server

    def _start_server(self) -> _Server:
        folder = Path(self._held.enter_context(tempfile.TemporaryDirectory(dir=self._scratch)))
        connection = self._transport.start(self._first_cell, self._threads, folder, self._held)
        self._held.callback(connection.close)
        try:
            greeting = connection.talk(lambda: connection.reply(folder), protocol.IMPORT_SECONDS)
        except ConnectionLost as dropped:
            if connection.lost_connection:
                raise
            raise HarnessError(f"The runtime did not start on {self._target.name}: {dropped}") from None
        return _Server(connection, self._checked(greeting))

    def _checked(self, greeting: Message) -> RemoteReady:
        if isinstance(greeting, RemoteReady):
            return greeting
        assert isinstance(greeting, Stop)
        target = self._target
        if target.python and greeting.missing_module:
            raise Unavailable(f"{target.python} on {target.name} has no module `{greeting.missing_module}`.")
        raise HarnessError(f"The runtime does not import on {target.name}: {greeting.message}")

    def _runtime_packages(self, greeting: RemoteReady) -> dict[str, str]:
        packages = dict(sorted(greeting.packages.items()))
        if not self._target.python:
            return packages
        # By prefix, since onnxruntime-gpu and tensorrt-cu12 are the runtime too.
        prefixes = (*self._first_cell.backend.runtime, "numpy")
        return {name: version for name, version in packages.items() if name.startswith(prefixes)}

    def _check_pins(self, cell: Cell, greeting: RemoteReady) -> None:
        """Refuses a runtime of another version than was asked for, which its column would name all the same."""
        target, there = self._target, self._runtime_packages(greeting)
        exempt = () if cell.runtime_lock or cell.runtime_only else RELEASED_WITH_TORCH
        env = cell.runtime_env or cell.export_env
        assert env.lock
        for name in set(env.choices).intersection(cell.backend.runtime).difference(exempt):
            pinned, version = env.lock.packages[name], there.get(name) or there.get(f"{name}-gpu")
            with contextlib.suppress(InvalidVersion):
                if Version(Version(version or "").public) == Version(Version(pinned).public):
                    continue
            raise Unavailable(
                f"{name} is pinned to {pinned}, and {target.python} on {target.name} is used as it is, "
                f"with {version or 'a version that it does not list'}."
            )

    def _read_files(self, folder: Path, seen: Observation, greeting: RemoteReady, restarts: int) -> str:
        """Reads the messages that came back, and returns the log."""
        for name in (protocol.LOG, protocol.EVENTS):
            (folder / name).touch()
        log = (folder / protocol.LOG).read_text(encoding="utf-8", errors="replace")
        again = f", after {restarts} more connection(s)" if restarts else ""
        heading = f"[torchmatrix] on {self._target.name}{again}, in runtime {greeting.pid}\n"
        (folder / protocol.LOG).write_text(heading + log, encoding="utf-8")
        with (folder / protocol.EVENTS).open("rb") as events:
            seen.read(events)
        return log

    def _explain_exit(self, exited: RemoteExited, stage: str, log: str, seconds: float) -> Stop:
        """The stop of a process that ended without saying how."""
        timed_out = exited.signal == "SIGALRM"
        if exited.printed_too_much:
            said = f"Printed more than the limit of {protocol.MAX_LOG_BYTES // 10**6} MB."
            return Stop(Reason.TOO_MUCH_OUTPUT, stage, said)
        if timed_out and self._target.emulated:  # which says nothing of the time that real hardware would take
            said = f"A call in the emulator did not finish within {seconds:g} s. Raise --timeout."
            return Stop(Reason.OWN_TROUBLE, stage, said)
        if timed_out:
            return Stop(Reason.OUT_OF_TIME, stage, f"No result within {seconds:g} s. The log shows where it was.")
        if failure := self._transport.own_failure(log):
            return Stop(Reason.OWN_TROUBLE, stage, failure)
        stop = stop_for_exit(exited.returncode, stage, exited.signal)
        return Stop(Reason.OWN_TROUBLE, stage, stop.message) if stage == "import" else stop
