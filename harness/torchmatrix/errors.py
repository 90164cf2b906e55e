"""The ways in which torchmatrix itself says no."""

import contextlib
import difflib
import re
import threading
from collections.abc import Iterable, Iterator

interrupted = threading.Event()  # by Ctrl-C, for every thread to see


class UsageError(Exception):
    """A wrong flag, matrix.yaml or model file. The message names the cause and the fix."""


class HarnessError(Exception):
    """Our trouble or the machine's, such as the network or the disk. Never a model's failure."""


class Dropped(HarnessError):
    """The other end of a connection went away."""


class Unavailable(Exception):
    """A combination that cannot exist here."""


@contextlib.contextmanager
def blaming(flag: str) -> Iterator[None]:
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


def printable(text: str) -> str:
    """Names from inside a file must not steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)
