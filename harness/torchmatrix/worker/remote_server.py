"""Runs on an emulated or remote target: imports one runtime once, then gives each request a process of its own.

It ends, and leaves nothing behind, when its input closes or falls silent.
"""

from __future__ import annotations

import contextlib
import faulthandler
import os
import platform
import re
import select
import shutil
import signal
import sys
from pathlib import Path
from typing import IO, NoReturn

from . import protocol
from .backends.hooks import Backend
from .dependencies.contacts import CONTACTS
from .forking import answer_request, become_cell, import_runtime, returncode_of, start_again, take_standard_streams
from .protocol import wire
from .protocol.events import Events
from .protocol.messages import Heartbeat, RemoteExited, RemoteReady
from .protocol.stages import Stopped, name_of_signal, stage

POLL_SECONDS = 0.02
KEPT_LOG_BYTES = 1_000_000
_ENDING_SIGNALS = (signal.SIGALRM, signal.SIGHUP, signal.SIGTERM)


def main(backend_file: str, start_method: str, folder_name: str) -> None:
    faulthandler.enable()
    folder = Path(folder_name).absolute()
    CONTACTS.watch()
    if start_method == "spawned":
        _run(import_runtime(Path(backend_file)), folder)
    requests, replies = take_standard_streams()
    for number in _ENDING_SIGNALS:
        signal.signal(number, lambda *_: sys.exit(1))
    with contextlib.suppress(EOFError, BrokenPipeError):
        try:
            with stage("import"):
                backend = import_runtime(Path(backend_file))
        except Stopped as stopped:
            wire.send(replies, stopped.stop, folder, ())
            return
        greeting = RemoteReady(os.getpid(), platform.python_version(), _packages())
        wire.send(replies, greeting, folder, ())
        while True:
            _reset_watchdog()
            if isinstance(wire.receive(requests, folder, tick=_reset_watchdog), Heartbeat):
                continue
            child = os.fork()
            if not child:
                requests.close()
                replies.close()
                become_cell(folder)
                if start_method == "spawn":
                    start_again("remote_server", backend_file, "spawned", str(folder))
                _run(backend, folder)
            ending = _wait(child, requests, folder)
            names = [name for name in protocol.BROUGHT_BACK if (folder / name).exists()]
            wire.send(replies, ending, folder, names, _reset_watchdog)
            shutil.rmtree(folder, ignore_errors=True)


def _reset_watchdog() -> None:
    signal.alarm(wire.PATIENCE_SECONDS)


def _packages() -> dict[str, str]:
    """The installed packages, from folder names, since Python 3.7 has no importlib.metadata."""
    names = [path.name for folder in reversed(sys.path) for path in Path(folder).glob("*-info")]
    found = (re.match(r"([\w.]+)-(\d[^-]*?)(-py.*)?\.(dist|egg)-info", name) for name in names)
    return {match[1].lower().replace("_", "-"): match[2] for match in found if match}


def _run(backend: Backend, folder: Path) -> NoReturn:
    for number in _ENDING_SIGNALS:
        signal.signal(number, signal.SIG_DFL)  # so that they end native code too, and raise nothing in the model
    faulthandler.register(signal.SIGALRM, chain=True)  # the log shows where time ran out
    answer_request(backend, folder, Events(folder))


def _wait(child: int, requests: IO[bytes], folder: Path) -> RemoteExited:
    log = folder / protocol.LOG
    try:
        while True:
            ended, status = os.waitpid(child, os.WNOHANG)
            if ended:
                code = returncode_of(status)
                free_bytes = shutil.disk_usage(folder).free
                return RemoteExited(code, name_of_signal(code), printed_too_much=False, free_bytes=free_bytes)
            if log.exists() and log.stat().st_size > protocol.MAX_LOG_BYTES:
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)
                os.truncate(log, KEPT_LOG_BYTES)
                free_bytes = shutil.disk_usage(folder).free
                return RemoteExited(-signal.SIGKILL, "SIGKILL", printed_too_much=True, free_bytes=free_bytes)
            if select.select([requests], [], [], POLL_SECONDS)[0]:
                wire.next_line(requests)
                _reset_watchdog()
    finally:
        with contextlib.suppress(OSError):
            os.killpg(child, signal.SIGKILL)
