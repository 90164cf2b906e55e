"""Tells the host which local files and variables a model uses, for the result cache."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import os
import sys
import sysconfig
import traceback
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, Callable, Iterator

from ..protocol import NOT_DATA
from ..protocol.events import Events
from ..protocol.messages import Read

_INSTALLED = tuple(
    str(folder) + os.sep
    for root in (sys.prefix, sysconfig.get_path("stdlib"), Path(__file__).parents[1])
    for folder in (root, Path(root).resolve())
)
_STANDARD_LIBRARY = str(Path(os.__file__).parent) + os.sep
# Python's audit events. Every way in which Python code opens or lists a path raises one.
_PATH_EVENTS = {"open": "file", "sqlite3.connect": "file", "os.listdir": "folder", "os.scandir": "folder"}
_UNSEEN_EVENTS = {
    **dict.fromkeys(("subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn", "os.fork"), "it starts a process"),
    **dict.fromkeys(("ctypes.dlopen", "ctypes.dlsym"), "it calls native code through ctypes"),
}
_AROUND_ENVIRON = ("os", "posixpath", "collections.abc", "_collections_abc")  # they read variables for their callers


def is_local(filename: str) -> bool:
    """Whether a file is the user's own, not something the lock or the worker's hash covers."""
    return not filename.startswith((*_INSTALLED, *NOT_DATA, "<"))


def is_standard_library(filename: str) -> bool:
    return filename.startswith(("<frozen", _STANDARD_LIBRARY)) and "-packages/" not in filename


class Watcher:
    def __init__(self, events: Events, scratch: list[Path], import_paths: list[str]) -> None:
        self._events = events
        self._scratch = tuple(map(str, scratch))
        self._import_paths = import_paths
        self.libraries_too = True  # while only the model is at work, whatever is read is read for it
        self._seen: set[tuple[str, str]] = set()
        self._copiers: set[CodeType] = set()
        self.active = True  # an audit hook cannot be removed

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self.active and event in _PATH_EVENTS:
            if not _finding_a_module() or event == "open":
                self.access(_PATH_EVENTS[event], arguments[0])
        elif self.active and event in _UNSEEN_EVENTS:
            if is_local(_caller()):
                self.send("unseen", _UNSEEN_EVENTS[event])
            elif event == "subprocess.Popen" and self.libraries_too and not isinstance(arguments[1], (str, bytes)):
                for word in list(arguments[1])[1:]:  # such as the file that a library has ffmpeg decode
                    self.path_if_there(word)

    def send(self, kind: str, name: str) -> None:
        if (kind, name) not in self._seen:
            self._seen.add((kind, name))
            self._events.send(Read(kind, name))

    def path(self, kind: str, path: Any) -> None:
        if isinstance(path, (str, bytes, os.PathLike)):
            # Not resolved: a link that is pointed elsewhere must count as a change.
            name = str(Path(os.fsdecode(path)).absolute())
            with contextlib.suppress(ValueError):  # where bytecode is cached, Python opens only that
                name = importlib.util.source_from_cache(name)
            if is_local(name) and not name.startswith(self._scratch):
                self.send(kind, name)

    def path_if_there(self, text: Any, folders_too: bool = False) -> None:
        """Reports text as a path only if that exists. It may as well be a password, which the cache must not keep."""
        with contextlib.suppress(TypeError, ValueError):
            if os.access(text, os.F_OK):
                self.path("project" if folders_too and Path(text).is_dir() else "file", text)

    def access(self, kind: str, path: Any) -> None:
        if kind == "folder" and str(path) in self._import_paths and _listing_packages():
            return  # or any new file in the current folder would count as a change to the model
        if self.libraries_too or any(is_local(frame.f_code.co_filename) for frame in _callers()):
            self.path(kind, path)

    def find_spec(self, name: str, path: Any, target: Any = None) -> None:
        """Reports where an import could be found, since a file that appears later beside the model would win."""
        if path is None and is_local(_importer()):
            for folder in self._import_paths:
                self.path("file", Path(folder, f"{name}.py"))
                self.path("file", Path(folder, name, "__init__.py"))

    def variable(self, environ: Any, name: Any) -> None:
        name, reader = os.fsdecode(name), _reader_of_variables()
        if is_local(reader.co_filename) or (self.libraries_too and reader not in self._copiers):
            self.send("variable", name)
        # Native code may be handed a path that begins there.
        value = os.fsdecode(environ._data.get(os.fsencode(name), b"")) if is_local(reader.co_filename) else ""
        if "/" in value.rstrip("/") and name not in ("HOME", "TMPDIR"):
            self.path_if_there(value, folders_too=True)

    def all_variables(self, _environ: Any) -> None:
        """Notes a library that copies all variables. Its reads do not count, or a CI job's number would."""
        self._copiers.add(_reader_of_variables())

    def modules(self) -> None:
        """Reports all local modules, since a plugin and its neighbours were imported before the cell began."""
        for name in local_modules().values():
            self.path("file", name)


def local_modules() -> dict[str, str]:
    files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
    return {name: f for name, f in files.items() if isinstance(f, str) and f.startswith(os.sep) and is_local(f)}


def _callers() -> Iterator[FrameType]:
    """The frames on the stack, without the one that asks.

    That one would refer to itself and keep every caller's locals alive. Some libraries finish a file only in a
    destructor, as coremltools does with a package's manifest.
    """
    return (frame for frame, _ in traceback.walk_stack(sys._getframe(2)))


def _listing_packages() -> bool:
    names = (frame.f_globals.get("__name__", "") for frame in _callers())
    return any(str(name).startswith(("pkg_resources", "importlib.metadata", "importlib_metadata")) for name in names)


def _finding_a_module() -> bool:
    """Whether the import system is listing a folder, of which only the module that it wants matters."""
    return sys._getframe(2).f_code.co_filename.startswith("<frozen importlib")


def _caller() -> str:
    """The nearest file on the stack that is neither the standard library's nor this one."""
    files = (frame.f_code.co_filename for frame in _callers())
    return next((file for file in files if file != __file__ and not is_standard_library(file)), "<none>")


def _reader_of_variables() -> CodeType:
    frame = sys._getframe(3)
    while frame.f_back and frame.f_globals.get("__name__") in _AROUND_ENVIRON:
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
    if hasattr(sys, "addaudithook"):
        sys.addaudithook(watcher.audit)
    else:
        watcher.send("unseen", "Python 3.7 does not report which files are opened")
    with contextlib.ExitStack() as stack:
        stack.callback(setattr, watcher, "active", False)
        # No audit event tells of a file that is looked for, which is all that Python sees of torch.jit.load.
        for owner, name in ((os, "stat"), *((Path, name) for name in ("stat", "exists", "is_file"))):
            stack.enter_context(_observed(owner, name, functools.partial(watcher.access, "file")))
        stack.enter_context(_observed(type(os.environ), "__getitem__", watcher.variable, count=2))
        stack.enter_context(_observed(type(os.environ), "__iter__", watcher.all_variables))
        sys.meta_path.insert(0, watcher)
        stack.callback(sys.meta_path.remove, watcher)
        stack.callback(watcher.modules)
        yield watcher
