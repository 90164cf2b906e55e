"""What `-v` shows."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from typing import Annotated

from cyclopts import Parameter

from torchmatrix.core.escaping import printable

Verbose = Annotated[
    bool, Parameter(name=["--verbose", "-v"], help="Also show each command that is run and each wait, on stderr.")
]


class _ToStderr(logging.Handler):
    """Looks the stream up each time, since the live display replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(OSError):  # nobody may be reading
            sys.stderr.write(printable(self.format(record)) + "\n")


@contextlib.contextmanager
def showing_log(verbose: bool) -> Iterator[None]:
    logger, handler = logging.getLogger("torchmatrix"), _ToStderr()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    level = logger.level
    if verbose:
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
