"""The commands. The heavy imports wait until a command runs."""

import atexit
import gc
import importlib
import signal
import sys
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal, NoReturn

from cyclopts import App, CycloptsError, Parameter, UnusedCliTokensError, validators

from torchmatrix.credentials import without_secrets
from torchmatrix.errors import HarnessError, UsageError, interrupted, printable
from torchmatrix.plan.selection import Archive, Effort, Selection

COLLECT_AFTER_OBJECTS = 100_000  # at Python's own figure, collections take a fifth of a rerun
FORCE_QUIT_AFTER_SECONDS = 2  # wrappers forward Ctrl-C, so one press can arrive twice

app = App(
    name="torchmatrix",
    help="Find which PyTorch models break on which back end when a version changes.",
    version=lambda: importlib.import_module("importlib.metadata").version("torchmatrix"),
    default_parameter=Parameter(negative=(), show_default=False),
    result_action="return_value",
    help_format="plaintext",  # Markdown takes a tenth of a second to import
)


@app.command
def run(
    *,
    selection: Selection | None = None,
    explain: bool = False,
    effort: Effort | None = None,
    scheduler: str | None = None,
) -> int:
    """Run the matrix and write the report.

    Parameters
    ----------
    explain
        Also diagnose each change and unexpected failure.
    scheduler
        The address of a Dask scheduler, whose workers then run the cells.
    """
    from torchmatrix.cli.run import run_matrix

    if effort and not explain:
        raise UsageError("--budget, --skip and --more-torches are for a diagnosis. Add --explain.")
    if scheduler is not None:
        if not find_spec("distributed"):
            raise UsageError(
                "--scheduler needs Dask. Install torchmatrix with its `dask` extra, or `pip install distributed`."
            )
        from torchmatrix.cli.cluster import run_on_cluster

        if explain:
            raise UsageError(
                "A diagnosis runs on one machine. Drop --explain, and use `torchmatrix explain` afterwards."
            )
        return run_on_cluster(scheduler, selection or Selection())
    return run_matrix(selection or Selection(), (effort or Effort()) if explain else None)


@app.command
def upgrade(
    *,
    start: Annotated[list[str], Parameter(name="--from")],
    goal: Annotated[list[str], Parameter(name="--to")],
    selection: Selection | None = None,
    effort: Effort | None = None,
) -> int:
    """Run both sides of an upgrade, explain every change, and say whether it is safe.

    Parameters
    ----------
    start
        What you have: NAME==VERSION, a requirements or lock file, or an interpreter. It repeats.
    goal
        What to move: NAME==VERSION. It repeats. All else stays, unless it is forced to move.
    """
    from torchmatrix.cli.upgrade import check_upgrade

    return check_upgrade(start, goal, _with_own_sides("upgrade", selection), effort or Effort())


@app.command
def bisect(
    package: str,
    /,
    *,
    start: Annotated[str, Parameter(name="--from")],
    goal: Annotated[str, Parameter(name="--to")],
    match: str | None = None,
    slower: bool = False,
    selection: Selection | None = None,
) -> int:
    """Find the adjacent releases of a package, or of python, between which the outcome flips.

    Parameters
    ----------
    package
        Any package in the environment, or python.
    start
        One end of the search.
    goal
        The other end. Its failure is the one followed, if it has one.
    match
        Follow the failure whose message has this text.
    slower
        Follow a slowdown. That is also done unasked where both ends pass and their timings differ.
    """
    from torchmatrix.cli.bisect import bisect_releases

    return bisect_releases(package, start, goal, match, slower, _with_own_sides("bisect", selection))


def _with_own_sides(command: str, selection: Selection | None) -> Selection:
    for flag in ("baseline", "shard", "plan"):
        if selection and getattr(selection, flag) is not None:
            raise UsageError(f"`{command}` compares --from with --to on one machine, so it takes no --{flag}. Drop it.")
    return selection or Selection()


@app.command
def report(
    run_dirs: Annotated[list[Path], Parameter(json_list=False)],
    /,
    *,
    out: Path | None = None,
    baseline: Path | None = None,
    archive: Archive | None = None,
) -> int:
    """Render a run again, or merge shards and machines into one run.

    Parameters
    ----------
    run_dirs
        The --out folders of the runs. One that is missing keeps the merged run from being green.
    out
        By default, the run's own folder, or reports for a merge.
    baseline
        The folder of a run to compare with. A merge is otherwise compared with the last accepted one.
    """
    from torchmatrix.cli.archive import report_runs

    return report_runs(run_dirs, out, baseline, archive or Archive())


@app.command
def accept(run_dir: Path, /, *, archive: Archive | None = None) -> int:
    """Make a run the baseline, so that its failures and slowdowns are quiet from now on."""
    from torchmatrix.cli.archive import accept_run

    return accept_run(run_dir, archive or Archive())


@app.command
def explain(run_dir: Path, cell_id: str | None = None, /, *, effort: Effort | None = None) -> int:
    """Add diagnoses to a finished run. Use it in the folder where the run was made.

    Parameters
    ----------
    run_dir
        The folder with its results.json.
    cell_id
        Only this cell, even if its failure is expected.
    """
    from torchmatrix.cli.explain import explain_run

    return explain_run(run_dir, cell_id, effort or Effort(), _selection_in)


def _selection_in(words: list[str]) -> Selection:
    _, bound, _ = app.parse_args(["plan", *words], exit_on_error=False, print_error=False)
    selection: Selection = bound.arguments["selection"]
    return selection


@app.command
def plan(*, selection: Selection | None = None, save: Path | None = None) -> int:
    """List the cells, their versions and what is cached. Installs nothing.

    Parameters
    ----------
    save
        Also write them to this file, for `run --plan`.
    """
    from torchmatrix.cli.plan import show_plan

    return show_plan(selection or Selection(), save)


@app.command
def doctor(*, selection: Selection | None = None) -> int:
    """Say which targets and back ends work here, and how to supply what is missing. Installs nothing."""
    from torchmatrix.cli.doctor import check_machine

    return check_machine(selection or Selection())


@app.command
def inspect(file: Path, /) -> int:
    """Say what kind of model file this is and how to run it, without executing it."""
    from torchmatrix.cli.inspect import inspect_file

    return inspect_file(file)


@app.command
def init(*, config: Path | None = None, github: bool = False) -> int:
    """Write a matrix.yaml from this project's pinned versions and model files.

    Parameters
    ----------
    config
        The file to write. By default, matrix.yaml.
    github
        Also write a nightly workflow for GitHub Actions. A matrix file that is there is kept.
    """
    from torchmatrix.cli.init import write_starter

    return write_starter(config, github)


@app.command
def cache(*, prune: Annotated[float | None, Parameter(validator=validators.Number(gte=0))] = None) -> int:
    """List the stored environments, or prune them.

    Parameters
    ----------
    prune
        Drop the least recently used environments until the rest fit in this many GB.
        0 also forgets all cached results.
    """
    from torchmatrix.cli.cache import show_cache

    return show_cache(prune)


@app.command
def schema(of: Literal["matrix", "results"], /) -> None:
    """Print the JSON Schema of matrix.yaml or of results.json."""
    from torchmatrix.cli.schema import schema_text

    print(schema_text(of))


def main() -> NoReturn:
    gc.set_threshold(COLLECT_AFTER_OBJECTS)
    atexit.register(gc.freeze)  # and so does the last one, though the process is about to end
    guarded(lambda: app(exit_on_error=False, print_error=False) or 0)


def guarded(command: Callable[[], int]) -> NoReturn:
    """Exits with the command's code, or with the one for whatever stopped it."""
    _stop_gently_on_signals()
    try:
        sys.exit(command())
    except UnusedCliTokensError as error:
        extra = " ".join(error.unused_tokens or ())
        _quit(2, f"`{extra}` belongs to no flag. Join several values with commas, like --torch 1.11,1.12.")
    except (CycloptsError, UsageError) as error:
        _quit(2, str(error))
    except (HarnessError, OSError) as error:
        _quit(3, str(error))
    except KeyboardInterrupt:
        _quit(130, "interrupted before any cell ran.")
    except Exception:
        sys.excepthook(*sys.exc_info())
        # Python's own exit code, 1, would say that a model failed.
        _quit(3, "this is a bug in torchmatrix, and says nothing of your models.")


def _quit(code: int, message: str) -> NoReturn:
    print(f"torchmatrix: {printable(without_secrets(message))}", file=sys.stderr)
    sys.exit(code)


def _stop_gently_on_signals() -> None:
    """The first signal asks every thread to wind up. A later one ends the process."""
    first: list[float] = []

    def stop(number: int, _frame: object) -> None:
        interrupted.set()
        first.append(time.monotonic())
        if first[-1] - first[0] > FORCE_QUIT_AFTER_SECONDS:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    signal.signal(signal.SIGINT, stop)
    signal.signal(signal.SIGTERM, stop)
