"""Imports torch and one back end once, then gives each cell a process of its own.

The host writes one cell folder a line to stdin. Replies are JSON lines on the original stdout.
"""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import importlib
import importlib.util
import json
import os
import select
import signal
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn, TextIO

from . import protocol
from .sources import import_file
from .stages import Stopped, stage

PR_SET_CHILD_SUBREAPER = 36


def main(backend_file: str, start_method: str, options: str, folder: str = "") -> None:
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)  # the host asks where a cell hangs before it ends it
    if start_method == "spawned":
        _run_cell(_import_backend(Path(backend_file), json.loads(options)), Path(folder))
    requests, replies = _take_standard_streams()
    if sys.platform == "linux":
        # Processes that a cell daemonises stay our descendants, where the host can find them.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        with stage("import"):
            backend = _import_backend(Path(backend_file), json.loads(options))
    except Stopped as stopped:
        _reply(replies, outcome=stopped.outcome)
        return
    _reply(replies, ready=True)
    for line in requests:
        cell_folder = Path(json.loads(line))
        sys.stdout.flush()
        child = os.fork()
        if not child:
            requests.close()
            replies.close()
            _become_cell(cell_folder)
            if start_method == "spawn":
                entry = str(Path(__file__).with_name("__main__.py"))
                arguments = ["server", backend_file, "spawned", options, str(cell_folder)]
                os.execv(sys.executable, [sys.executable, entry, *arguments])
            _run_cell(backend, cell_folder)
        _reply(replies, pid=child)
        _reply(replies, returncode=_wait(child, requests))


def _take_standard_streams() -> tuple[TextIO, TextIO]:
    """Keep the host's pipes for ourselves: libraries print, and models may read stdin."""
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return requests, replies


def _reply(replies: TextIO, **facts: Any) -> None:
    print(json.dumps(facts), file=replies, flush=True)


def _import_backend(file: Path, options: dict[str, Any]) -> ModuleType:
    """No torch op may run here: its thread pools do not survive a fork."""
    importlib.import_module(f"{__package__}.cell")
    if importlib.util.find_spec("torchvision"):  # its ops must be there when a saved graph is loaded
        importlib.import_module("torchvision")
    if file.parent == Path(__file__).with_name("backends"):
        backend = importlib.import_module(f"{__package__}.backends.{file.stem}")
    else:
        sys.path.append(str(file.parent))
        backend = import_file(file, "torchmatrix_plugin")
    for module in backend.imports(options) if hasattr(backend, "imports") else ():
        importlib.import_module(module)
    return backend


def _become_cell(folder: Path) -> None:
    os.setpgid(0, 0)
    log = os.open(folder / protocol.LOG, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # out of memory, Linux ends the cell first


def _run_cell(backend: ModuleType, folder: Path) -> NoReturn:
    try:
        from .cell import run_cell

        run_cell(backend, folder)
    except BaseException:
        traceback.print_exc()
    finally:
        # No exit handlers and no waiting for threads: both hang in forked libraries.
        os._exit(0)


def _wait(child: int, requests: TextIO) -> int:
    while True:
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended:
            return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        if select.select([requests], [], [], 0.02)[0]:
            # The host writes nothing during a cell, so this is its death.
            os.killpg(child, signal.SIGKILL)
            _end_orphans()
            sys.exit(1)


def _end_orphans() -> None:
    """Each one that dies hands us its children."""
    with contextlib.suppress(OSError):
        while True:
            for pid in Path(f"/proc/self/task/{os.getpid()}/children").read_text().split():
                os.kill(int(pid), signal.SIGKILL)
            os.wait()
