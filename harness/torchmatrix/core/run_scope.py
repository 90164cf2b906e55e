"""The state that all threads of one run share. It ends with the run, so that a process can make several."""

import contextlib
import functools
import threading
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass
class RunScope:
    cancelled: threading.Event = field(default_factory=threading.Event)  # by Ctrl-C
    deadlines: list[float] = field(default_factory=list)  # on the monotonic clock
    private_addresses: set[str] = field(default_factory=set)  # from files and flags, with a secret in each
    announce: Callable[[str], None] | None = None  # tells the user of a long wait
    remembered: dict[Hashable, Any] = field(default_factory=dict)
    held: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)


_current: ContextVar[RunScope] = ContextVar("torchmatrix run")


@contextlib.contextmanager
def run_scope() -> Iterator[RunScope]:
    """Opens a scope. The command line and the Python API each do so around a workflow."""
    scope = RunScope()
    token = _current.set(scope)
    try:
        with scope.held:
            yield scope
    finally:
        _current.reset(token)


def current_scope() -> RunScope:
    """This run's scope. Outside a run, nothing is cancelled and nothing is remembered."""
    return _current.get(None) or RunScope()


def until_run_ends(resource: contextlib.AbstractContextManager[None]) -> None:
    _current.get().held.enter_context(resource)


@contextlib.contextmanager
def deadline(moment: float) -> Iterator[None]:
    deadlines = _current.get().deadlines  # outside a run it would have no effect, so that raises
    deadlines.append(moment)
    try:
        yield
    finally:
        deadlines.pop()


@contextlib.contextmanager
def thread_pool(size: int) -> Iterator[ThreadPoolExecutor]:
    """A pool whose threads belong to this run. Ctrl-C in the thread that waits for them stops them too."""
    scope = current_scope()
    with ThreadPoolExecutor(size, initializer=_current.set, initargs=(scope,)) as pool:
        try:
            yield pool
        except KeyboardInterrupt:
            scope.cancelled.set()
            raise


def cached_for_run(function: Function) -> Function:
    """Like functools.cache, for answers that may have changed by the next run."""

    @functools.wraps(function)
    def cached(*arguments: Hashable) -> Any:
        remembered, key = current_scope().remembered, (function, arguments)
        if key not in remembered:
            remembered[key] = function(*arguments)
        return remembered[key]

    return cast(Function, cached)
