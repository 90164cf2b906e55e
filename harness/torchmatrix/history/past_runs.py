"""Past runs: one small file each, written once, so that folders of them merge without conflict."""

import contextlib
from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from torchmatrix.core.errors import UsageError
from torchmatrix.core.files import digest, remove_torn_writes, write_atomically
from torchmatrix.history.ownership import unwritable
from torchmatrix.records.results import Results
from torchmatrix.records.stored import PastRun, Sighting, past_run_as_json, read_record

if TYPE_CHECKING:
    from pandas import DataFrame

MOST_FILES = 5000
_STAMP = "%Y%m%dT%H%M%SZ"
_FROM_THE_STACK = ["torch", "python", "route"]
_NUMBERS = ["median_ms", "accuracy", "artifact_bytes", "peak_memory_mb", "max_abs_error", "wrong_outputs"]


class History:
    def __init__(self, folder: Path, days: int) -> None:
        self._folder = folder / "runs"
        self._days = days

    def check_writable(self) -> None:
        try:
            write_atomically(self._folder / ".probe", "")
            (self._folder / ".probe").unlink(missing_ok=True)
        except OSError as error:
            raise unwritable(self._folder.parent, error) from None

    def keep(self, results: Results) -> None:
        """Adds a run. Adding it twice changes nothing."""
        if results.cells:
            name = f"{results.started.strftime(_STAMP)}-{digest(results.id)[:12]}.json"
            write_atomically(self._folder / name, past_run_as_json(results), durable=True)

    def read(self) -> tuple[list[PastRun], list[str]]:
        """The runs, oldest first; and why some files were left out."""
        runs, problems = [], []
        for _, path in self._files():
            try:
                runs.append(read_record(PastRun, path, "It was left out; you can remove it."))
            except UsageError as problem:
                if path.exists():  # or else another run has just pruned it
                    problems.append(str(problem))
        return sorted(runs, key=lambda run: run.started), problems

    def prune(self, now: datetime) -> None:
        """Drops the runs that are too old or too many, but never the baseline."""
        remove_torn_writes(self._folder)
        files, oldest = self._files(), now.replace(tzinfo=None) - timedelta(days=self._days)
        for place, (started, path) in enumerate(files):
            if started < oldest or place < len(files) - MOST_FILES:
                path.unlink(missing_ok=True)

    def _files(self) -> list[tuple[datetime, Path]]:
        """The files that we named, each with its run's start."""
        files = []
        for path in self._folder.glob(f"[0-9]*-{'[0-9a-f]' * 12}.json"):
            with contextlib.suppress(ValueError):
                files.append((datetime.strptime(path.name.partition("-")[0], _STAMP), path))
        return sorted(files)


def history_frame(runs: Sequence[PastRun]) -> "DataFrame":
    """A table with one row for each cell of each run, in the order of the runs."""
    import pandas as pd  # it takes a third of a second

    frame = pd.DataFrame([cell for run in runs for cell in run.cells], columns=Sighting._fields)
    about_runs = pd.DataFrame(
        {"run": [run.id for run in runs], "started": pd.to_datetime([run.started for run in runs], utc=True)}
    )
    repeated = about_runs.loc[about_runs.index.repeat([len(run.cells) for run in runs])].reset_index(drop=True)
    stacks = pd.DataFrame(
        [[key, *map(stack.get, _FROM_THE_STACK)] for key, stack in all_stacks(runs).items()],
        columns=["stack", *_FROM_THE_STACK],
    )
    frame = pd.concat([repeated, frame], axis="columns").merge(stacks, on="stack", how="left")
    numbers = dict.fromkeys(_NUMBERS, "float64")
    return frame.rename(columns={"model": "model_digest"}).astype({**numbers, "flaky": "bool"})


def all_stacks(runs: Sequence[PastRun]) -> dict[str, dict[str, str]]:
    """The stacks of all runs. A key is a digest, and so means the same in each."""
    return {key: stack for run in runs for key, stack in run.stacks.items()}
