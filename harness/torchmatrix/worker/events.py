"""How a running cell talks to the host."""

from __future__ import annotations

import contextlib
import time
import traceback
from pathlib import Path
from typing import Callable, Iterator

from .messages import ExtraStep, Heartbeat, Message, TurnWanted, decode, encode
from .protocol import EVENTS, pause_since

HEARTBEAT_SECONDS = 0.2


class Events:
    """Messages are appended to a file as soon as they are known, so that a crash loses none."""

    def __init__(self, folder: Path, supervised: bool = True) -> None:
        self._folder = folder
        self._supervised = supervised
        self.sent: list[Message] = []
        self._turns = 0
        self._alone = False
        self._began = time.monotonic()
        self._last_heartbeat = self._began
        self._file = (folder / EVENTS).open("a", encoding="utf-8")

    def send(self, message: Message) -> None:
        self._file.write(encode(message) + "\n")
        self._file.flush()
        self.sent.append(message)

    def begin(self, step: str) -> None:
        if self._supervised and not self._alone:
            self.take_turn(alone=False)  # a cell that is ready to be timed need not wait for all our steps
        print(f"[torchmatrix {time.monotonic() - self._began:.1f} s] {step}", flush=True)

    def written(self) -> list[Message]:
        """Unlike `sent`, with the messages of forked processes, such as a data loader's."""
        return list(map(decode, (self._folder / EVENTS).read_bytes().splitlines()))

    def still_at_work(self) -> None:
        if time.monotonic() - self._last_heartbeat > HEARTBEAT_SECONDS:
            self._last_heartbeat = time.monotonic()
            self.send(Heartbeat())

    @contextlib.contextmanager
    def extra_step(self, name: str) -> Iterator[None]:
        """Work that only serves our measurements. It does not count towards the cell's timeout."""
        self.send(ExtraStep(name))
        self.begin(name)
        yield
        self.send(ExtraStep(None))

    def try_extra_step(self, name: str, search: Callable[[], None]) -> None:
        """An exception in it does not change the cell's result."""
        with self.extra_step(name):
            try:
                search()
            except Exception:
                print(f"[torchmatrix] the search for {name} stopped:\n{traceback.format_exc()}")

    def take_turn(self, alone: bool, after_partner: bool = False) -> None:
        """Return once the host has stopped all its other work, or has room for us beside it."""
        self._turns += 1
        self._alone = alone
        signal = self._folder / f"turn-{self._turns}"
        self.send(TurnWanted(alone, after_partner, str(signal)))
        began = time.monotonic()
        while not signal.exists():
            time.sleep(pause_since(began))

    def await_partner(self) -> None:
        """Let the other cell of a speed check make its calls, and return when it is our turn again."""
        self.take_turn(alone=True, after_partner=True)
