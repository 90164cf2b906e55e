"""Reads the arrays that a worker left in a cell's folder."""

from pathlib import Path
from typing import TypeVar

from torchmatrix.analysis.evidence import Answer, EdgeCall, Evidence, OtherAnswers
from torchmatrix.analysis.tolerance import Array
from torchmatrix.targets.observation import Observation
from torchmatrix.worker import protocol
from torchmatrix.worker.arrays import load_samples
from torchmatrix.worker.messages import Searched

Item = TypeVar("Item")


def read_evidence(seen: Observation, precision: str, folder: Path) -> Evidence:
    reference = seen.reference
    assert reference
    eager = zip(_compared(reference.names, seen), read_answers(folder / protocol.EAGER, seen), strict=True)
    return Evidence(
        eager=[dict(zip(names, arrays, strict=True)) for names, arrays in eager],
        eager_again=read_answers(folder / protocol.EAGER_AGAIN, seen)[0],
        eager_float64=read_answers(folder / protocol.EAGER_FLOAT64, seen),
        outputs=load_samples(folder / protocol.OUTPUTS),
        dtypes=reference.dtypes,
        precision=precision,
        sizes=reference.sizes,
        stateful=reference.stateful,
        inputs_vary=reference.inputs_vary,
        score_thresholds=reference.score_thresholds,
        detection_caps=reference.detection_caps,
        eager_on_nan=next(iter(read_answers(folder / protocol.EAGER_ON_NAN, seen)), ()),
        edge_calls=_edge_calls(seen, folder),
    )


def _edge_calls(seen: Observation, folder: Path) -> dict[str, EdgeCall]:
    if not seen.edge_answers:
        return {}
    eager = dict(zip(seen.edge_inputs, read_answers(folder / protocol.EAGER_ON_EDGES, seen), strict=True))
    outputs = dict(zip(seen.edge_answers.answered, load_samples(folder / protocol.OUTPUTS_ON_EDGES), strict=True))
    # Where our own evaluator stops, that says nothing of the artifact.
    errors = {} if seen.facts["execution"] == "evaluated" else seen.edge_answers.errors
    return {
        name: EdgeCall(answer, outputs.get(name), errors.get(name))
        for name, answer in eager.items()
        if name in outputs or name in errors
    }


def read_other_answers(searched: Searched, folder: Path, seen: Observation) -> dict[str, OtherAnswers]:
    found: dict[str, dict[str, list[Answer]]] = {name: {} for name in searched.inputs}
    for (name, way), answer in zip(searched.answers, read_answers(folder / protocol.OTHER_ANSWERS, seen), strict=True):
        found[name].setdefault(way, []).append(answer)
    return dict(found)


def read_answers(path: Path, seen: Observation) -> list[list[Array]]:
    """The reference's, without the outputs that the artifact does not have."""
    return _compared(load_samples(path), seen)


def _compared(calls: list[list[Item]], seen: Observation) -> list[list[Item]]:
    places = seen.compared_outputs
    return calls if places is None else [[call[place] for place in places if place < len(call)] for call in calls]
