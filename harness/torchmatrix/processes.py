"""Waiting that Ctrl-C or a time limit can end from any thread, and child processes that end with it."""

import contextlib
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

import psutil

from torchmatrix.errors import interrupted
from torchmatrix.files import try_lock
from torchmatrix.worker.protocol import pause_since

POLL_SECONDS = 0.05

_deadlines: list[float] = []


class OutOfTime(BaseException):
    """Like KeyboardInterrupt, it must not be taken for any cell's outcome."""


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    _deadlines.append(time.monotonic() + seconds)
    try:
        yield
    finally:
        _deadlines.pop()


def check_interrupted() -> None:
    if interrupted.is_set():
        raise KeyboardInterrupt
    if any(time.monotonic() > deadline for deadline in _deadlines):
        raise OutOfTime


def wait_for_lock(path: Path, *, shared: bool = False) -> IO[bytes]:
    began = time.monotonic()
    while (held := try_lock(path, shared=shared)) is None:
        interrupted.wait(pause_since(began))
        check_interrupted()
    return held


def descendants(pid: int) -> list[psutil.Process]:
    try:
        return psutil.Process(pid).children(recursive=True)
    except psutil.NoSuchProcess:
        return []


def kill_all(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


@contextlib.contextmanager
def ending_with_us(group: int) -> Iterator[None]:
    """If we are killed meanwhile, so is that process group."""
    watch = ["/bin/sh", "-c", f"read -r _ || kill -s KILL -- -{group}"]
    with subprocess.Popen(watch, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True) as watcher:
        try:
            yield
        finally:
            watcher.kill()


def run_tool(
    command: Sequence[str | Path], environment: Mapping[str, str], cwd: Path | None = None
) -> subprocess.CompletedProcess[str]:
    # In its own session: killed by the terminal's Ctrl-C, it would seem to have failed.
    with (
        subprocess.Popen(
            command,
            env=environment,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        ) as process,
        ending_with_us(process.pid),
    ):
        try:
            while True:
                check_interrupted()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    output, errors = process.communicate(timeout=POLL_SECONDS)
                    return subprocess.CompletedProcess(command, process.returncode, output, errors)
        except BaseException:
            kill_all(descendants(process.pid))
            process.kill()
            raise
