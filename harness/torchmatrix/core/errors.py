"""The exceptions that torchmatrix raises, and help with wording them."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator


class TorchmatrixError(Exception):
    """torchmatrix could not do what was asked. A model that fails is a result, and never raises this."""


class UsageError(TorchmatrixError):
    """A wrong flag, matrix.yaml or model file. The message names the cause and the fix."""


class HarnessError(TorchmatrixError):
    """Trouble in torchmatrix or on the machine, such as the network or the disk."""


class ConnectionLost(HarnessError):
    """The other end of a connection went away."""


class Unavailable(Exception):
    """A combination that cannot exist here. It becomes a cell's status."""


@contextlib.contextmanager
def for_flag(flag: str) -> Iterator[None]:
    """Turns a ValueError into a UsageError that names the flag."""
    try:
        yield
    except ValueError as error:
        raise UsageError(f"{flag}: {error}") from None


def suggest(word: str, choices: Iterable[str]) -> str:
    choices = sorted(choices)
    word = word.lower()
    close = difflib.get_close_matches(word, choices, n=1, cutoff=0.7)
    close = close or [choice for choice in choices if len(word) > 2 and word in choice]
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(choices)}."
