"""What a server does to give a cell a process of its own, on this machine or on another target."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import os
import sys
import traceback
from pathlib import Path
from typing import IO, Any, Callable, NoReturn

from . import protocol
from .backends.hooks import Backend
from .dependencies.contacts import CONTACTS
from .protocol.events import Events
from .protocol.messages import Ending, Stop
from .protocol.stages import Stopped, describe
from .sources import import_file


def take_standard_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Keep the host's pipes for ourselves: libraries print, and models may read stdin."""
    requests, replies = os.fdopen(os.dup(0), "rb", buffering=0), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return requests, replies


def import_backend(file: Path) -> Backend:
    module: Any
    if file.absolute().parent == Path(__file__).absolute().with_name("backends"):
        module = importlib.import_module(f"{__package__}.backends.{file.stem}")
    else:
        sys.path.append(str(file.parent))
        module = import_file(file, "torchmatrix_plugin")
    return Backend(module)


def import_runtime(file: Path) -> Backend:
    """For a process that only loads artifacts."""
    importlib.import_module(f"{__package__}.run.shipping")
    backend = import_backend(file)
    if "torch" in sys.modules and importlib.util.find_spec("torchvision"):  # a saved graph may call its ops
        importlib.import_module("torchvision")
    return backend


def become_cell(folder: Path) -> None:
    os.setpgid(0, 0)
    log = os.open(folder / protocol.LOG, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # out of memory, Linux ends the cell first


def start_again(module: str, *arguments: str) -> NoReturn:
    """For libraries that do not survive a fork."""
    flags = ["-S"] if sys.flags.no_site else []
    os.execv(sys.executable, [sys.executable, *flags, str(Path(__file__).with_name("__main__.py")), module, *arguments])


def report(work: Callable[[Events], Ending], events: Events) -> NoReturn:
    process = os.getpid()
    try:
        try:
            CONTACTS.report_to(events)
            ending = work(events)
        except Stopped as stopped:
            ending = stopped.stop
        except BaseException as error:
            traceback.print_exc()
            ending = Stop("error", None, f"The worker failed: {describe(error)}")
        if os.getpid() == process:  # a model that forks returns here twice
            events.send(ending)
    except BaseException:
        traceback.print_exc()
    finally:
        # No exit handlers and no waiting for threads: both hang in forked libraries.
        os._exit(0)


def returncode_of(status: int) -> int:
    return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
