"""Tells the host which local files and variables a model uses, for the result cache."""

from __future__ import annotations

import builtins
import contextlib
import functools
import io
import os
import sys
import sysconfig
import traceback
from pathlib import Path
from types import CodeType
from typing import Any, Callable, Iterator

from .protocol import Events

_INSTALLED = tuple(
    str(folder) + os.sep
    for root in (sys.prefix, sysconfig.get_path("stdlib"), Path(__file__).parent)
    for folder in (root, Path(root).resolve())
)
_NOT_DATA = ("/proc/", "/sys/", "/dev/")


def is_local(filename: str) -> bool:
    """Whether this is the user's own, not something the lock or the worker's hash covers."""
    return not filename.startswith((*_INSTALLED, *_NOT_DATA, "<"))


class Watcher:
    def __init__(self, events: Events, scratch: list[Path], import_paths: list[str]) -> None:
        self._events = events
        self._scratch = tuple(map(str, scratch))
        self._import_paths = import_paths
        self.libraries_too = True  # while only the model is at work, whatever is read is read for it
        self._seen: set[tuple[str, str]] = set()
        self._copiers: set[CodeType] = set()

    def send(self, kind: str, name: str) -> None:
        if (kind, name) not in self._seen:
            self._seen.add((kind, name))
            self._events.send(reads=[kind, name])

    def path(self, kind: str, path: Any) -> None:
        if isinstance(path, (str, bytes, os.PathLike)):
            # Not resolved: a link that is pointed elsewhere must count as a change.
            name = str(Path(os.fsdecode(path)).absolute())
            if is_local(name) and not name.startswith(self._scratch):
                self.send(kind, name)

    def access(self, kind: str, path: Any) -> None:
        if kind == "folder" and str(path) in self._import_paths and _listing_packages():
            return  # or any new file in the current folder would count as a change to the model
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        if self.libraries_too or any(is_local(frame.f_code.co_filename) for frame in frames):
            self.path(kind, path)

    def find_spec(self, name: str, path: Any, target: Any = None) -> None:
        """Called on every import. A file that appears later beside the model would be imported."""
        if path is None and is_local(_importer()):
            for folder in self._import_paths:
                self.path("file", Path(folder, f"{name}.py"))
                self.path("file", Path(folder, name, "__init__.py"))

    def variable(self, _environ: Any, name: str) -> None:
        reader = _reader_of_variables()
        if is_local(reader.co_filename) or (self.libraries_too and reader not in self._copiers):
            self.send("variable", name)

    def all_variables(self, _environ: Any) -> None:
        """A library that copies them all would make a change of every one, a CI job's number too."""
        self._copiers.add(_reader_of_variables())

    def modules(self) -> None:
        """All of them, since a plugin and its neighbours were imported before the cell began."""
        for name in local_modules().values():
            self.path("file", name)


def local_modules() -> dict[str, str]:
    files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
    return {name: f for name, f in files.items() if isinstance(f, str) and f.startswith(os.sep) and is_local(f)}


def _listing_packages() -> bool:
    names = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(str(name).startswith(("pkg_resources", "importlib.metadata", "importlib_metadata")) for name in names)


def _reader_of_variables() -> CodeType:
    frame = sys._getframe(3)
    while frame.f_back and frame.f_globals.get("__name__") in (
        "os",
        "posixpath",
        "collections.abc",
        "_collections_abc",
    ):
        frame = frame.f_back
    return frame.f_code


def _importer() -> str:
    frame = sys._getframe(2)
    while frame.f_back and frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame.f_code.co_filename


@contextlib.contextmanager
def _observed(owner: Any, name: str, observe: Callable[..., None], count: int = 1) -> Iterator[None]:
    original = getattr(owner, name)

    def observing(*args: Any, **kwargs: Any) -> Any:
        if len(args) >= count:
            observe(*args[:count])
        return original(*args, **kwargs)

    setattr(owner, name, observing)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextlib.contextmanager
def watching(events: Events, scratch: list[Path], import_paths: list[str]) -> Iterator[Watcher]:
    watcher = Watcher(events, scratch, import_paths)
    # Wrapped, not audited: Python 3.7 has no audit hooks, and none has one for stat, which is all
    # that Python sees of a file that torch.jit.load reads.
    functions: list[tuple[Any, str, str]] = [
        (builtins, "open", "file"),
        (io, "open", "file"),
        (os, "open", "file"),
        (os, "stat", "file"),
        (os, "listdir", "folder"),
        (os, "scandir", "folder"),
    ]
    # pathlib holds references of its own to these, in some Python versions.
    functions += [(Path, name, "file") for name in ("open", "stat", "exists", "is_file")]
    functions += [(Path, name, "folder") for name in ("iterdir", "glob", "rglob")]
    with contextlib.ExitStack() as stack:
        for owner, name, kind in functions:
            stack.enter_context(_observed(owner, name, functools.partial(watcher.access, kind)))
        stack.enter_context(_observed(type(os.environ), "__getitem__", watcher.variable, count=2))
        stack.enter_context(_observed(type(os.environ), "__iter__", watcher.all_variables))
        sys.meta_path.insert(0, watcher)
        stack.callback(sys.meta_path.remove, watcher)
        stack.callback(watcher.modules)
        yield watcher
