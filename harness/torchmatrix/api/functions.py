"""`torchmatrix.run`, `upgrade`, `load` and `load_history`."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Unpack

from rich.console import Console

from torchmatrix.api.keywords import Keywords, Location, Locations, as_path, as_switch, as_texts, parse_keywords
from torchmatrix.api.run_results import Results
from torchmatrix.cli.progress_display import ProgressDisplay
from torchmatrix.cli.summary import print_ending
from torchmatrix.compare.gate import INTERRUPTED
from torchmatrix.config.selection import Archive, Effort
from torchmatrix.core.credentials import without_secrets
from torchmatrix.core.errors import HarnessError, UsageError
from torchmatrix.core.run_scope import run_scope
from torchmatrix.execution.progress import Progress, Silent
from torchmatrix.history.history_frame import history_frame
from torchmatrix.history.run_folder import read_results
from torchmatrix.workflows.ending import Ending
from torchmatrix.workflows.run import run_matrix
from torchmatrix.workflows.stored_runs import past_runs
from torchmatrix.workflows.upgrade import check_upgrade

if TYPE_CHECKING:
    from pandas import DataFrame

Side = Locations | Mapping[str, str]
logging.getLogger("torchmatrix").addHandler(logging.NullHandler())  # or Python would print our warnings


def run(
    *, explain: bool = False, scheduler: str | None = None, verbose: bool = False, **keywords: Unpack[Keywords]
) -> Results:
    """Run the matrix and write the report, as `torchmatrix run` does. Each keyword is the flag of that name.

    A model that fails does not raise: look at `exit_code`. `verbose=True` prints what the command prints.
    Raises UsageError for a wrong keyword, matrix.yaml or file name, and HarnessError for trouble with the machine.
    """
    with _one_call():
        selection, effort = parse_keywords(keywords)
        explain = as_switch("explain", explain)
        return _results_of(
            lambda progress: run_matrix(selection, progress, explain=explain, effort=effort, scheduler=scheduler),
            verbose,
        )


def upgrade(from_: Side, to: Side, *, verbose: bool = False, **keywords: Unpack[Keywords]) -> Results:
    """Run both sides of an upgrade, as `torchmatrix upgrade` does. `verdict` is safe, unsafe or unknown.

    It takes the keywords that the command has flags for, and raises the same exceptions as `run`.
    """
    with _one_call():
        start, goal = as_texts("from_", from_), as_texts("to", to)
        selection, effort = parse_keywords(keywords)
        return _results_of(
            lambda progress: check_upgrade(start, goal, selection, progress, effort or Effort()), verbose
        )


def load(folder: Location) -> Results:
    """Read a finished run from its folder, or from its results.json. Raises UsageError if there is none."""
    with _one_call():
        return Results.of(read_results(as_path("folder", folder)))


def load_history(
    history: Location | None = None, *, config: Location | None = None, profile: str | None = None
) -> "DataFrame":
    """One row for each cell of each past run, oldest first. By default, those of matrix.yaml in this folder.

    Raises UsageError if there is no such history.
    """
    with _one_call():
        folder = None if history is None else as_path("history", history)
        file = None if config is None else as_path("config", config)
        return history_frame(past_runs(Archive(history=folder, config=file, profile=profile)))


@contextlib.contextmanager
def _one_call() -> Iterator[None]:
    """Nothing of one call is left for the next. Its errors are the documented ones, and hold no password."""
    with run_scope():
        try:
            yield
        except UsageError as error:
            raise UsageError(without_secrets(str(error))) from None
        except (HarnessError, OSError) as error:
            raise HarnessError(without_secrets(str(error))) from None


def _results_of(workflow: Callable[[Progress], Ending], verbose: bool) -> Results:
    if as_switch("verbose", verbose):
        console = Console(markup=False, highlight=False, emoji=False)
        ending = workflow(ProgressDisplay(console))
        print_ending(console, ending)
    else:
        ending = workflow(Silent())
    if ending.write_error:
        raise ending.write_error
    if ending.exit_code == INTERRUPTED:
        raise KeyboardInterrupt  # the report has the cells that finished
    return Results.of(ending.results)
