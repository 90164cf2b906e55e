"""Keeps a library's warnings about a user's file out of our output."""

import contextlib
import threading
import warnings
from collections.abc import Iterator

# The filters are the whole process's. Two threads that saved and restored them at once could leave all warnings off.
_FILTERS = threading.RLock()


@contextlib.contextmanager
def muted_warnings() -> Iterator[None]:
    with _FILTERS, warnings.catch_warnings(action="ignore"):
        yield
