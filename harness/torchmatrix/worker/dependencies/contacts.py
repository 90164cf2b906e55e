"""Tells the host when a worker uses the network or starts a program, for the result cache.

It holds from before the first import to the end of the process, in all threads and forks, and whoever's code it is.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import socket
import stat
import subprocess
import sys
import traceback
from pathlib import Path
from typing import Any, Iterator

from ..protocol.events import Events
from ..protocol.messages import Read
from .reads import is_local, is_standard_library

_SENDING = ("socket.connect", "socket.sendto", "socket.sendmsg")
_LOOKING_UP = ("socket.getaddrinfo", "socket.gethostbyname")
_STARTING = {"subprocess.Popen": 1, "os.posix_spawn": 1, "os.spawn": 2, "os.system": 0}  # and the command's place
_SHELLS = ("sh", "bash", "dash", "zsh", "env")
_ADDRESS = re.compile(r"\b(?!file:)[a-z][a-z\d]+://(?:[^/\s]*@)?([\w.-]+)")
_DOWNLOADER = re.compile(
    r"curl|wget|aria2c|rsync|scp|sftp|ssh|rclone|aws|s5cmd|gsutil|gcloud|az|azcopy|hf|huggingface-cli|gdown|kaggle|dvc"
)
_GIT_DOWNLOADS = {"clone", "fetch", "pull", "ls-remote", "lfs", "submodule"}
_COMPILER = re.compile(r"(.+-)?(gcc|g\+\+|cc|c\+\+|clang|clang\+\+|icx|icpx)(-[\d.]+)?")
_BUILD_TOOLS = ("ninja", "make", "cmake", "ccache", "sccache", "nvcc")
_TELEMETRY = re.compile(r"(^|[._])telemetry($|[._])")


class Contacts:
    def __init__(self) -> None:
        self._seen: set[tuple[str, str]] = set()
        self._events: Events | None = None
        self._path = os.get_exec_path()
        self._named_compilers = {os.environ.get("CXX"), os.environ.get("CC")}

    def watch(self) -> None:
        if hasattr(sys, "addaudithook"):
            sys.addaudithook(self.audit)
            return
        # Python 3.7 has no audit events, so these functions are made to raise them.
        for owner, name, event in (
            (socket.socket, "connect", "socket.connect"),
            (socket.socket, "connect_ex", "socket.connect"),
            (socket, "getaddrinfo", "socket.getaddrinfo"),
            (subprocess.Popen, "_execute_child", "subprocess.Popen"),
            (os, "system", "os.system"),
        ):
            setattr(owner, name, self._audited(getattr(owner, name), event))

    def report_to(self, events: Events) -> None:
        """Starts sending contacts to the host. Those of the worker's imports count for each of its cells."""
        self._events = events
        for kind, name in sorted(self._seen):
            events.send(Read(kind, name))

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _SENDING:
            self._sent_to(arguments[1])
        elif event in _LOOKING_UP and arguments and isinstance(arguments[0], (str, bytes)):
            # Without a network this is as far as a hub's client gets, before it falls back on its own cache.
            host = os.fsdecode(arguments[0])
            if host not in ("", "localhost", socket.gethostname()):
                self._used_network(host)
        elif event in _STARTING:
            self._started(arguments[_STARTING[event]])

    @contextlib.contextmanager
    def native_connections(self) -> Iterator[None]:
        """Reports connections left open in the block: native clients raise no audit event, but most keep one."""
        before = _peers()
        try:
            yield
        finally:
            for host, _ in _peers() - before:
                self._send("connection", host)

    def started_runner(self, program: str) -> None:
        self._send("runner", Path(program).name)

    def _audited(self, function: Any, event: str) -> Any:
        @functools.wraps(function)
        def audited(*args: Any, **kwargs: Any) -> Any:
            self.audit(event, args)
            return function(*args, **kwargs)

        return audited

    def _sent_to(self, address: Any) -> None:
        if isinstance(address, tuple):
            self._used_network(str(address[0]))
        # A local socket leads to a server too, unless it joins a data loader's processes or is the system's log.
        elif address not in (None, "/dev/log") and "multiprocessing.connection" not in dict(_stack()):
            self._used_network("a local socket")

    def _used_network(self, host: str) -> None:
        thread_began_in = next((name for name, file in _stack() if not is_standard_library(file)), "")
        self._send("telemetry" if _TELEMETRY.search(thread_began_in) else "network", host)

    def _started(self, command: Any) -> None:
        is_a_line = _is_text(command)
        words = [os.fsdecode(word) for word in ([command] if is_a_line else command) if _is_text(word)]
        programs = words[:1]
        if is_a_line or (words and Path(words[0]).name in _SHELLS):  # then any word may be a program
            programs = words = re.findall(r"[^\s;&|()`'\"]+", " ".join(words))
        for host in _ADDRESS.findall(" ".join(words)):
            self._send("network", host)
        for program in programs:
            name = Path(program).name
            if _DOWNLOADER.fullmatch(name) or (name == "git" and _GIT_DOWNLOADS.intersection(words)):
                self._send("network", f"through {name}")
            elif name in _BUILD_TOOLS:
                self._send("compiler", "c++")
            elif _COMPILER.fullmatch(name) or program in self._named_compilers:
                self._send("compiler", program)
            elif self._is_outside_the_lock(program):
                self._send("program", program)

    def _is_outside_the_lock(self, program: str) -> bool:
        """Whether a word is an executable that the lock does not cover.

        Any other word of a command may be a password, which the cache must not keep.
        """
        # shutil.which would count as the model's own reading of PATH and its folders.
        places = (str(Path(folder, program)) for folder in self._path)
        return is_local(next((place for place in places if os.access(place, os.X_OK)), "<none>"))

    def _send(self, kind: str, name: str) -> None:
        if (kind, name) not in self._seen:
            self._seen.add((kind, name))
            if self._events:
                self._events.send(Read(kind, name))


CONTACTS = Contacts()  # one for the process, as an audit hook is


def _is_text(word: Any) -> bool:
    return isinstance(word, (str, bytes, os.PathLike))


def _stack() -> list[tuple[str, str]]:
    """The modules and files of this thread's calls, the outermost first."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
    return [(str(frame.f_globals.get("__name__")), frame.f_code.co_filename) for frame in frames][::-1]


def _peers() -> set[tuple[str, int]]:
    """The host of each open internet connection, and the number that tells that connection from others."""
    found = set()
    for descriptor in [int(path.name) for path in Path("/dev/fd").glob("[0-9]*")]:
        with contextlib.suppress(OSError):
            facts = os.fstat(descriptor)
            if stat.S_ISSOCK(facts.st_mode):
                found |= {(host, facts.st_ino) for host in _hosts_at(descriptor)}
    return found


def _hosts_at(descriptor: int) -> list[str]:
    was_blocking = os.get_blocking(descriptor)
    borrowed = socket.socket(fileno=descriptor)
    try:
        return [borrowed.getpeername()[0]] if borrowed.family in (socket.AF_INET, socket.AF_INET6) else []
    finally:
        os.set_blocking(borrowed.detach(), was_blocking)  # Python changes that under a default timeout
