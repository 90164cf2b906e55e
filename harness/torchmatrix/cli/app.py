"""Runs a command, and turns whatever stops it into a message and an exit code."""

import atexit
import gc
import signal
import sys
import time
from collections.abc import Sequence
from typing import NoReturn

from cyclopts import CycloptsError, UnusedCliTokensError

from torchmatrix.cli.commands import app
from torchmatrix.core.credentials import without_secrets
from torchmatrix.core.errors import HarnessError, UsageError
from torchmatrix.core.escaping import printable
from torchmatrix.core.run_scope import RunScope, run_scope

COLLECT_AFTER_OBJECTS = 100_000  # at Python's own figure, collections take a fifth of a rerun
FORCE_QUIT_AFTER_SECONDS = 2  # wrappers forward Ctrl-C, so one press can arrive twice


def main() -> NoReturn:
    gc.set_threshold(COLLECT_AFTER_OBJECTS)
    atexit.register(gc.freeze)  # and so does the last one, though the process is about to end
    with run_scope() as scope:
        _stop_gently_on_signals(scope)
        sys.exit(run_command(sys.argv[1:]))


def run_command(words: Sequence[str]) -> int:
    """Runs a command line, and returns its exit code. Call it within a run scope."""
    try:
        return int(app(list(words), exit_on_error=False, print_error=False) or 0)
    except UnusedCliTokensError as error:
        extra = " ".join(error.unused_tokens or ())
        return _fail(2, f"`{extra}` belongs to no flag. Join several values with commas, like --torch 1.11,1.12.")
    except (CycloptsError, UsageError) as error:
        return _fail(2, str(error))
    except (HarnessError, OSError) as error:
        return _fail(3, str(error))
    except KeyboardInterrupt:
        return _fail(130, "interrupted before any cell ran.")
    except Exception:
        sys.excepthook(*sys.exc_info())
        # Python's own exit code, 1, would say that a model failed.
        return _fail(3, "this is a bug in torchmatrix, and says nothing of your models.")


def _fail(code: int, message: str) -> int:
    print(f"torchmatrix: {printable(without_secrets(message))}", file=sys.stderr)
    return code


def _stop_gently_on_signals(scope: RunScope) -> None:
    """Makes the first signal ask every thread to wind up, and a later one end the process."""
    received: list[float] = []

    def stop(number: int, _frame: object) -> None:
        scope.cancelled.set()
        received.append(time.monotonic())
        if received[-1] - received[0] > FORCE_QUIT_AFTER_SECONDS:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    signal.signal(signal.SIGINT, stop)
    signal.signal(signal.SIGTERM, stop)
