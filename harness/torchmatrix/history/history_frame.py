"""Past runs as a pandas DataFrame, with one row for each cell of each run."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from torchmatrix.records.stored import PastRun, Sighting

if TYPE_CHECKING:
    from pandas import DataFrame

_FROM_THE_STACK = ["torch", "python", "route"]
_NUMBERS = ["median_ms", "accuracy", "artifact_bytes", "peak_memory_mb", "max_abs_error", "wrong_outputs"]


def history_frame(runs: Sequence[PastRun]) -> "DataFrame":
    """In the order of the runs."""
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
    """A stack's key is a digest of it, and so means the same in every run."""
    return {key: stack for run in runs for key, stack in run.stacks.items()}
