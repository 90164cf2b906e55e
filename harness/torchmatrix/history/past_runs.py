"""A history folder: its past runs, and which matrix they belong to.

Each run is one small file, written once, so that folders of them merge without conflict. Of the matrices that share a
folder, the first has its top level, and each other a subfolder.
"""

import contextlib
import os
import re
import uuid
from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from torchmatrix.core.errors import UsageError
from torchmatrix.core.files import digest, remove_torn_writes, write_atomically
from torchmatrix.records.results import MatrixName, Results
from torchmatrix.records.stored import Owner, PastRun, Sighting, owner_as_json, past_run_as_json, read_record

if TYPE_CHECKING:
    from pandas import DataFrame

MOST_FILES = 5000
_STAMP = "%Y%m%dT%H%M%SZ"
_FROM_THE_STACK = ["torch", "python", "route"]
_NUMBERS = ["median_ms", "accuracy", "artifact_bytes", "peak_memory_mb", "max_abs_error", "wrong_outputs"]
OWNER, OTHERS = "owner.json", "matrices"


class History:
    def __init__(self, folder: Path, days: int) -> None:
        self._folder = folder / "runs"
        self._days = days

    def check_writable(self) -> None:
        try:
            write_atomically(self._folder / ".probe", "")
            (self._folder / ".probe").unlink(missing_ok=True)
        except OSError as error:
            raise _unwritable(self._folder.parent, error) from None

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


def own_folder(history: Path, name: MatrixName, project_root: Path | None, *, claim: bool = True) -> Path:
    """Where this matrix has its baseline and its runs. A history without an owner goes to the first that claims it."""
    inside = project_root and history.resolve().is_relative_to(project_root)
    place = history.resolve().relative_to(project_root).as_posix() if project_root and inside else None
    ours = Owner(matrix=name, place=place)
    taken = owners(history)
    same = [folder for folder, owner in taken.items() if owner.matrix == name]
    renamed = [f for f, owner in taken.items() if place and (owner.place, owner.matrix.path) == (place, name.path)]
    if found := same or renamed:
        return found[0]
    label = re.sub(r"[^\w.-]+", "-", f"{name.project}-{name.path}")[:60]
    folder = history / OTHERS / f"{label}-{digest(name)[:8]}" if history in taken else history
    if claim and not _claim(folder, ours):
        return own_folder(history, name, project_root)
    return folder


def owners(history: Path) -> dict[Path, Owner]:
    paths = [*history.glob(OWNER), *sorted(history.glob(f"{OTHERS}/*/{OWNER}"))]
    remedy = "Restore it, or remove it to give that folder to the next matrix that uses it."
    return {path.parent: read_record(Owner, path, remedy) for path in paths}


def _claim(folder: Path, owner: Owner) -> bool:
    """Writes the owner's file, and returns False if another run was first."""
    draft = folder / f".{OWNER}.{uuid.uuid4().hex}.partial"
    try:
        write_atomically(draft, owner_as_json(owner), durable=True)
        try:
            os.link(draft, folder / OWNER)  # made whole or not at all, and never over another file
        except FileExistsError:
            if not (folder / OWNER).is_file():
                raise
            return False
        except OSError:  # a file system without links
            draft.replace(folder / OWNER)
    except OSError as error:
        raise _unwritable(folder, error) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
    return True


def _unwritable(history: Path, error: OSError) -> UsageError:
    remedy = "Name another folder with --history, or use --no-history."
    return UsageError(f"Cannot keep the history in {history}: {error.strerror}. {remedy}")
