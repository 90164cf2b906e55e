"""Waiting that Ctrl-C or a time limit can end from any thread, and child processes that end with it."""

import contextlib
import logging
import shlex
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

import psutil

from torchmatrix.core.credentials import without_secrets
from torchmatrix.core.files import try_lock
from torchmatrix.core.run_scope import current_scope, deadline
from torchmatrix.worker.protocol import pause_since

POLL_SECONDS = 0.05
logger = logging.getLogger(__name__)


class OutOfTime(BaseException):
    """Like KeyboardInterrupt, it must not be taken for any cell's outcome."""


def time_limit(seconds: float) -> contextlib.AbstractContextManager[None]:
    """After that, the next wait in any thread of this run raises OutOfTime."""
    return deadline(time.monotonic() + seconds)


def check_interrupted() -> None:
    scope = current_scope()
    if scope.cancelled.is_set():
        raise KeyboardInterrupt
    if any(time.monotonic() > moment for moment in scope.deadlines):
        raise OutOfTime


def pause(seconds: float) -> None:
    current_scope().cancelled.wait(seconds)
    check_interrupted()


def wait_for_lock(path: Path, waiting_for: str, *, shared: bool = False) -> IO[bytes]:
    """`waiting_for` is for the log."""
    if held := try_lock(path, shared=shared):
        return held
    logger.info("Waiting for %s", waiting_for)
    began = time.monotonic()
    while (held := try_lock(path, shared=shared)) is None:
        pause(pause_since(began))
    logger.info("Waited %.1f s for %s", time.monotonic() - began, waiting_for)
    return held


def log_command(command: Sequence[str | Path]) -> None:
    logger.info("Running: %s", without_secrets(shlex.join(map(str, command))))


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
    log_command(command)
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
