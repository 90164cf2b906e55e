"""The process at our end of a target, such as ssh or QEMU. Ctrl-C or silence ends any wait for it."""

import contextlib
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import wait
from pathlib import Path
from typing import TypeVar

from torchmatrix.core.errors import ConnectionLost, HarnessError
from torchmatrix.core.escaping import printable
from torchmatrix.core.processes import INTERRUPT_CHECK_SECONDS, check_interrupted, descendants, kill_all, log_command
from torchmatrix.core.run_scope import thread_pool
from torchmatrix.worker import protocol
from torchmatrix.worker.protocol import wire
from torchmatrix.worker.protocol.messages import FilesFollow, Heartbeat, Message

CLEAN_UP_SECONDS = 15
SSH_FAILED = 255
LAST_ERROR_CHARACTERS = 400
SLOWEST_BYTES_PER_SECOND = 100_000
Answer = TypeVar("Answer")


class Connection:
    def __init__(self, command: Sequence[str | Path], variables: Mapping[str, str], log: Path) -> None:
        self.log = log
        log_command(command)
        with log.open("wb") as errors:
            self._process = subprocess.Popen(
                command,
                env=variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                start_new_session=True,
            )
        assert self._process.stdin and self._process.stdout
        self.input, self.output = self._process.stdin, self._process.stdout
        self._writing = threading.Lock()
        self._closed = threading.Event()

    @property
    def lost_connection(self) -> bool:
        """Whether ssh itself failed, as opposed to a program that ended at the other end."""
        return self._process.returncode == SSH_FAILED

    def talk(self, exchange: Callable[[], Answer], seconds: float) -> Answer:
        with thread_pool(1) as pool:
            answer = pool.submit(exchange)
            try:
                # Counted in polls, so that a sleeping laptop times nothing out.
                for _ in range(int(seconds / INTERRUPT_CHECK_SECONDS)):
                    check_interrupted()
                    if wait([answer], INTERRUPT_CHECK_SECONDS).done:
                        return answer.result()
                raise HarnessError(f"It did not answer within {seconds:.0f} s.")
            except (EOFError, BrokenPipeError, ValueError):
                self.close()
                raise ConnectionLost(self._last_errors()) from None
            finally:
                if not answer.done():
                    self._kill()

    def request(self, folder: Path, files: Sequence[str]) -> Message:
        with self._writing:
            wire.send(self.input, FilesFollow(), folder, files)
        return self.reply(folder)

    def reply(self, folder: Path) -> Message:
        return wire.receive(self.output, folder, allowed=protocol.BROUGHT_BACK)

    def keep_alive(self) -> None:
        def beat() -> None:
            with contextlib.suppress(OSError, ValueError):
                while not self._closed.wait(wire.HEARTBEAT_SECONDS):
                    with self._writing:
                        wire.send(self.input, Heartbeat(), Path(), ())

        threading.Thread(target=beat, daemon=True).start()

    def close(self) -> None:
        """Ends the process. The other end cleans up when its input closes."""
        self._closed.set()
        with contextlib.suppress(OSError):
            self.input.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(CLEAN_UP_SECONDS)
        self._kill()
        self.output.close()

    def _kill(self) -> None:
        if self._process.poll() is None:
            kill_all(descendants(self._process.pid))
            self._process.kill()
            self._process.wait()

    def _last_errors(self) -> str:
        said = " ".join(self.log.read_text(encoding="utf-8", errors="replace").split())
        return printable(said[-LAST_ERROR_CHARACTERS:]) or f"It ended with status {self._process.returncode}."
