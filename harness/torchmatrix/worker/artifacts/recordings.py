"""An .npz of recorded inputs and outputs, with samples along a new first axis."""

from __future__ import annotations

import dataclasses
import json
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Dict, List

import numpy as np

NOTES = "__torchmatrix__"
MOST_RECORDED = 64  # samples that are checked

Columns = Dict[str, List[np.ndarray]]  # by name, one array for each sample


@dataclass
class Notes:
    """What --keep-artifacts knew of the model, beside its arrays."""

    precision: str = "float32"
    stateful: bool = False
    score_thresholds: list[float] = field(default_factory=list)
    detection_caps: list[float] = field(default_factory=list)


def write_recording(path: Path, columns: Columns, notes: Notes) -> None:
    """Writes an .npz of samples. An array whose shape varies, such as boxes, is kept as NAME#0, NAME#1 and so on."""
    arrays = {}
    for name, samples in columns.items():
        if len({sample.shape for sample in samples}) == 1:
            arrays[name] = np.stack(samples)
        else:
            arrays.update({f"{name}#{number}": sample for number, sample in enumerate(samples)})
    if notes != Notes():
        arrays[NOTES] = np.array(json.dumps(dataclasses.asdict(notes)))
    write_arrays(path, arrays)


def write_arrays(path: Path, arrays: dict[str, np.ndarray]) -> None:
    """Writes an .npz. Unlike np.savez, it takes arrays that are named after savez's own keywords."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def read_recording(path: Path) -> tuple[Columns, Notes]:
    """Reads a recording's samples and notes. Raises ValueError, in words that follow the file's name."""
    with np.load(path, allow_pickle=False) as archive:
        arrays = {name: archive[name] for name in archive.files}
    notes = Notes(**json.loads(str(arrays.pop(NOTES)))) if NOTES in arrays else Notes()
    columns: Columns = {}
    for key, stored in arrays.items():
        if stored.dtype.kind not in "biufc":
            raise ValueError(f"`{key}` holds {stored.dtype}, not numbers.")
        array = stored.astype(stored.dtype.newbyteorder("="), order="C")
        name, _, number = key.rpartition("#")
        if name and number.isdigit():
            columns.setdefault(name, []).append(array)
        else:
            columns[key] = [np.asarray(sample) for sample in array] if array.ndim else []
    counts = {name: len(samples) for name, samples in columns.items()}
    if len(columns) < 2:
        raise ValueError("it needs at least one input and one output.")
    if len(set(counts.values())) > 1 or not all(counts.values()):
        listed = ", ".join(f"{name} has {count}" for name, count in counts.items())
        raise ValueError(f"its arrays must all have the same number of samples along their first axis, but {listed}.")
    return {name: samples[:MOST_RECORDED] for name, samples in columns.items()}, notes
