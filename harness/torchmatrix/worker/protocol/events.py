"""How a running cell talks to the host."""

from __future__ import annotations

import contextlib
import fcntl
import selectors
import socket
import time
import traceback
from pathlib import Path
from typing import IO, Callable, Iterator

from . import EVENTS, TO_WAIT, TO_WORK
from .messages import ExtraStep, Heartbeat, Message, TurnWanted, decode, encode

HEARTBEAT_SECONDS = 0.2
RECHECK_SECONDS = 1  # a process that the model forked may have taken our wake-up call


class Events:
    """A cell's messages. They are appended to a file as soon as they are known, so that a crash loses none.

    A byte on `bell` wakes the other side. Without one, no host supervises the cell, and it takes no turns.
    """

    def __init__(self, folder: Path, bell: socket.socket | None = None) -> None:
        self._folder = folder
        self._bell = bell
        self._turns = 0
        self._in_extra_step = False
        self._purpose = TO_WORK
        self._began = time.monotonic()
        self._last_heartbeat = self._began
        self._file = (folder / EVENTS).open("a", encoding="utf-8")

    def send(self, message: Message) -> None:
        self._file.write(encode(message) + "\n")
        self._file.flush()
        if self._bell:
            ring(self._bell)

    def begin(self, step: str) -> None:
        if self._purpose == TO_WORK:
            self.take_turn(TO_WORK)  # a cell that wants the whole machine need not wait for all our steps
        print(f"[torchmatrix {time.monotonic() - self._began:.1f} s] {step}", flush=True)

    def written(self) -> list[Message]:
        """All messages so far, with those of forked processes, such as a data loader's."""
        return list(map(decode, (self._folder / EVENTS).read_bytes().splitlines()))

    def still_at_work(self) -> None:
        if time.monotonic() - self._last_heartbeat > HEARTBEAT_SECONDS:
            self._last_heartbeat = time.monotonic()
            self.send(Heartbeat())

    @contextlib.contextmanager
    def extra_step(self, name: str) -> Iterator[None]:
        """Work that only serves our measurements. It does not count towards the cell's timeout."""
        if self._in_extra_step:  # dying here is then put down to the outer one
            yield
            return
        self.send(ExtraStep(name))
        self.begin(name)
        self._in_extra_step = True
        try:
            yield
        finally:
            self._in_extra_step = False
        self.send(ExtraStep(None))

    def try_extra_step(self, name: str, search: Callable[[], None]) -> None:
        """An extra step whose exception does not change the cell's result."""
        with self.extra_step(name):
            try:
                search()
            except Exception:
                print(f"[torchmatrix] the search for {name} stopped:\n{traceback.format_exc()}")

    def take_turn(self, purpose: str) -> None:
        """Waits until the host has made room for that purpose."""
        if not self._bell:
            return
        self._turns += 1
        self._purpose = purpose
        signal = self._folder / f"turn-{self._turns}"
        self.send(TurnWanted(purpose, str(signal)))
        while not signal.exists():
            wait_until_readable([self._bell.fileno()], RECHECK_SECONDS)
            silence(self._bell)

    @contextlib.contextmanager
    def turn(self, purpose: str) -> Iterator[None]:
        self.take_turn(purpose)
        try:
            yield
        finally:
            self.take_turn(TO_WORK)

    def wait_for_lock(self, file: IO[str]) -> None:
        """Takes a lock that another cell may hold. The wait does not count towards the timeout."""
        with self.turn(TO_WAIT):
            fcntl.flock(file, fcntl.LOCK_EX)


def wait_until_readable(descriptors: list[int], seconds: float) -> list[int]:
    # select() takes no descriptor above 1023, which a host with a hundred workers has.
    with selectors.DefaultSelector() as selector:
        for descriptor in descriptors:
            selector.register(descriptor, selectors.EVENT_READ)
        return [key.fd for key, _ in selector.select(seconds)]


def ring(bell: socket.socket) -> None:
    with contextlib.suppress(OSError):  # if it is full, it has been rung
        bell.send(b"!", socket.MSG_DONTWAIT)


def silence(bell: socket.socket) -> None:
    with contextlib.suppress(OSError):
        bell.recv(65536, socket.MSG_DONTWAIT)
