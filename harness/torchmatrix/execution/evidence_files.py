"""Reads the arrays that a worker left in a cell's folder."""

from pathlib import Path

from torchmatrix.analysis.evidence import Answer, EdgeCall, Evidence, OtherAnswers
from torchmatrix.targets.observation import Observation
from torchmatrix.worker import protocol
from torchmatrix.worker.arrays import load_samples
from torchmatrix.worker.messages import Searched


def read_evidence(seen: Observation, precision: str, folder: Path) -> Evidence:
    reference = seen.reference
    assert reference
    eager = zip(reference.names, load_samples(folder / protocol.EAGER), strict=True)
    return Evidence(
        eager=[dict(zip(names, arrays, strict=True)) for names, arrays in eager],
        eager_again=load_samples(folder / protocol.EAGER_AGAIN)[0],
        eager_float64=load_samples(folder / protocol.EAGER_FLOAT64),
        outputs=load_samples(folder / protocol.OUTPUTS),
        dtypes=reference.dtypes,
        precision=precision,
        sizes=reference.sizes,
        stateful=reference.stateful,
        inputs_vary=reference.inputs_vary,
        score_thresholds=reference.score_thresholds,
        detection_caps=reference.detection_caps,
        eager_on_nan=next(iter(load_samples(folder / protocol.EAGER_ON_NAN)), ()),
        edge_calls=_edge_calls(seen, folder),
    )


def _edge_calls(seen: Observation, folder: Path) -> dict[str, EdgeCall]:
    if not seen.edge_answers:
        return {}
    eager = dict(zip(seen.edge_inputs, load_samples(folder / protocol.EAGER_ON_EDGES), strict=True))
    outputs = dict(zip(seen.edge_answers.answered, load_samples(folder / protocol.OUTPUTS_ON_EDGES), strict=True))
    # Where our own evaluator stops, that says nothing of the artifact.
    errors = {} if seen.facts["execution"] == "evaluated" else seen.edge_answers.errors
    return {
        name: EdgeCall(answer, outputs.get(name), errors.get(name))
        for name, answer in eager.items()
        if name in outputs or name in errors
    }


def read_other_answers(searched: Searched, folder: Path) -> dict[str, OtherAnswers]:
    found: dict[str, dict[str, list[Answer]]] = {name: {} for name in searched.inputs}
    for (name, way), answer in zip(searched.answers, load_samples(folder / protocol.OTHER_ANSWERS), strict=True):
        found[name].setdefault(way, []).append(answer)
    return dict(found)
