"""The three ways in which torchmatrix itself says no."""

import difflib
from collections.abc import Iterable


class UsageError(Exception):
    """A wrong flag, matrix.yaml or model file. The message names the cause and the fix."""


class HarnessError(Exception):
    """Our trouble or the machine's, such as the network or the disk. Never a model's failure."""


class Unavailable(Exception):
    """A combination that cannot exist here."""


def suggest(word: str, choices: Iterable[str]) -> str:
    choices = sorted(choices)
    word = word.lower()
    close = difflib.get_close_matches(word, choices, n=1, cutoff=0.7)
    close = close or [choice for choice in choices if len(word) > 2 and word in choice]
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(choices)}."
