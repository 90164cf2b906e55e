"""Messages between the host and a runtime on another target: a JSON line, then the files that it lists."""

from __future__ import annotations

from pathlib import Path
from typing import IO, Any, Callable, Container, Iterable

from .messages import Message, decode, encode

CHUNK_BYTES = 1 << 16
GREETING = b"torchmatrix:"  # before it, a login script may have printed anything
HEARTBEAT_SECONDS = 5
PATIENCE_SECONDS = 60  # a runtime that hears nothing for this long takes the host for gone


def send(
    stream: IO[bytes], message: Message, folder: Path, names: Iterable[str], tick: Callable[[], Any] = tuple
) -> None:
    sizes = {name: (folder / name).stat().st_size for name in names}
    _write(stream, GREETING + encode([message, sizes]).encode() + b"\n")
    for name, size in sizes.items():
        with (folder / name).open("rb") as file:
            _copy(file, stream, size, tick)


def receive(
    stream: IO[bytes], folder: Path, allowed: Container[str] | None = None, tick: Callable[[], Any] = tuple
) -> Message:
    header: tuple[Message, dict[str, int]] = decode(next_line(stream))
    message, sizes = header
    for name, size in sizes.items():
        if allowed is not None and name not in allowed:
            raise ValueError(f"It sent a file that was not asked for, {name!r}.")
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("wb") as file:
            _copy(stream, file, size, tick)
    return message


def next_line(stream: IO[bytes]) -> bytes:
    while True:
        line = stream.readline()
        if not line.endswith(b"\n"):
            raise EOFError
        if GREETING in line:
            return line.partition(GREETING)[2].rstrip(b"\n")


def _copy(source: IO[bytes], destination: IO[bytes], size: int, tick: Callable[[], Any]) -> None:
    while size:
        chunk = source.read(min(size, CHUNK_BYTES))
        if not chunk:
            raise EOFError
        _write(destination, chunk)
        size -= len(chunk)
        tick()


def _write(stream: IO[bytes], content: bytes) -> None:
    stream.write(content)
    stream.flush()
