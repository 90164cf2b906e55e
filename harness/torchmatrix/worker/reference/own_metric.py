"""Calls the model file's metric()."""

from __future__ import annotations

import pickle
from pathlib import Path
from typing import Any, Callable, Iterator

import numpy as np
import torch

from .. import protocol
from ..backends.interface import Arrays, Task
from ..backends.torch_runtime import to_tensors
from ..models.loading import LoadedModel
from ..models.nesting import with_outputs
from ..protocol.events import Events
from ..protocol.messages import Scored
from ..protocol.requests import ScoreOutputs
from ..protocol.stages import BadModelFile, describe
from ..protocol.streams import read_stream, write_stream
from .labels import as_array


def own_score(metric: Callable[[Any, Any], Any], outputs: Any, label: Any, given: str) -> np.ndarray:
    if isinstance(label, np.ndarray) and label.dtype.kind in "biuf":
        label = torch.from_numpy(label.copy())
    try:
        with torch.no_grad():
            score = as_array(metric(outputs, label))
    except Exception as error:
        raise BadModelFile(f"On {given}, metric() raised {describe(error)}") from error
    if not isinstance(score, np.ndarray) or score.dtype.kind not in "biuf" or not score.size:
        raise BadModelFile("metric() must return a number for one sample, or one for each row. Higher is better.")
    return score.astype(np.float64).ravel()


def score_outputs(model: LoadedModel, task: Task, request: ScoreOutputs, events: Events) -> Scored:
    """Scores the outputs of a finished cell, whose artifact may have run where the model's code cannot."""
    cell = Path(request.cell_folder)
    metric, data = model.metric, cell / protocol.DATA
    assert metric
    with torch.no_grad():
        like = model.module.call(*to_tensors(task.inputs, task))

    def scores() -> Iterator[Arrays]:
        with (data / protocol.DATA_LABEL_OBJECTS).open("rb") as labels:
            for eager, given in zip(read_stream(data / protocol.DATA_EAGER), read_stream(cell / protocol.DATA_OUTPUTS)):
                # An output that the artifact lacks must not be scored as if it were right.
                arrays = [np.full_like(array, np.nan if array.dtype.kind == "f" else 0) for array in eager]
                for place, array in zip(request.output_places or range(len(eager)), given):
                    arrays[place] = array
                yield [own_score(metric, with_outputs(like, arrays), pickle.load(labels), "the artifact's outputs")]
                events.still_at_work()

    write_stream(cell / protocol.DATA_SCORES, scores())
    return Scored()
