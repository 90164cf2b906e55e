"""`torchmatrix.run`, `upgrade`, `load` and `load_history`, and the `Results` that they return."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Unpack

from pydantic import SerializerFunctionWrapHandler, model_serializer
from rich.console import Console

from torchmatrix.api.keywords import Keywords, Location, Locations, as_path, as_switch, as_texts, parse_keywords
from torchmatrix.cli.display import ProgressDisplay, print_ending
from torchmatrix.compare.gate import INTERRUPTED, decide
from torchmatrix.config.selection import Archive
from torchmatrix.core.credentials import without_secrets
from torchmatrix.core.errors import HarnessError, UsageError
from torchmatrix.core.escaping import printable
from torchmatrix.core.run_scope import run_scope
from torchmatrix.execution import local_executor  # noqa: F401  # now, so that all of the host is one version
from torchmatrix.execution.progress import Progress
from torchmatrix.history.past_runs import history_frame
from torchmatrix.history.run_folder import read_results
from torchmatrix.judge.wording import tally
from torchmatrix.records import results as records
from torchmatrix.records.migrations import Json
from torchmatrix.records.stored import without_unstored_fields
from torchmatrix.report import news, reasons
from torchmatrix.report.cells_frame import cells_frame
from torchmatrix.report.page import render_for_notebook
from torchmatrix.workflows.context import Ending
from torchmatrix.workflows.run import run_matrix
from torchmatrix.workflows.stored_runs import past_runs
from torchmatrix.workflows.upgrade import check_upgrade

if TYPE_CHECKING:
    from pandas import DataFrame

Side = Locations | Mapping[str, str]
logging.getLogger("torchmatrix").addHandler(logging.NullHandler())  # or Python would print our warnings


class Results(records.Results):
    """One run. Each key of results.json is an attribute, such as `cells`, `changes` and `diagnoses`."""

    @classmethod
    def of(cls, record: records.Results) -> "Results":
        results = cls(**dict(record))
        results.decision = results.decision or decide(record)  # a file may hold none
        return results

    @model_serializer(mode="wrap")
    def _as_stored(self, dump: SerializerFunctionWrapHandler) -> Json:
        """Makes `model_dump` give the keys of results.json."""
        return without_unstored_fields(dump(self))

    @property
    def exit_code(self) -> int:
        """What the command would exit with: 0 green, 1 red, 2 a mistake in the input, 3 no answer, 130 interrupted."""
        return decide(self).exit_code

    def to_dataframe(self) -> "DataFrame":
        """One row for each cell."""
        return cells_frame(self.cells, self.changes)

    def __str__(self) -> str:
        decision = decide(self)
        lines = [f"{decision.question} {decision.answer} ({tally(self.cells)})", *reasons.for_decision(self, decision)]
        lines += [f"{sentence.label}: {sentence}" for sentence in news.sentences(self, decision)]
        return printable("\n".join(lines))

    def __repr__(self) -> str:
        return f"<Results: {self}>"

    def _repr_html_(self) -> str:
        return render_for_notebook(self)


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
        return _results_of(lambda progress: check_upgrade(start, goal, selection, progress, effort), verbose)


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
    """Scopes a call, so that it leaves nothing for the next. Its errors are the documented ones, without secrets."""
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
        ending = workflow(Progress())
    if ending.write_error:
        raise ending.write_error
    if ending.exit_code == INTERRUPTED:
        raise KeyboardInterrupt  # the report has the cells that finished
    return Results.of(ending.results)
