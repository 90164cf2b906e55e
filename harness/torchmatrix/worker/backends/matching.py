"""Pairs an artifact's inputs and outputs with those of its reference, and feeds it in its own dtypes."""

from __future__ import annotations

from typing import Callable, Sequence

import numpy as np

from ..protocol.arrays import complex_as_pairs, restored
from ..protocol.messages import InputsMatched, Matched, Message, Pairing
from ..protocol.stages import BadModelFile
from .interface import Arrays, Opened, Port, Runner, Task
from .port_names import Aliases, pair_by_name, pair_up, says_nothing


def matched_runner(opened: Opened, task: Task, send: Callable[[Message], None]) -> Runner:
    """A runner that takes the reference's inputs, and returns in its order those outputs that both have."""
    places = _input_places(opened.inputs, task)
    pairings = _pairings([port.name for port in opened.inputs], places, task.input_aliases)
    send(InputsMatched(sorted(places.values()), pairings))
    if any(port.dtype == "float16" for port in opened.inputs):
        task.precision = "float16"
    compared: dict[str, int] = {}

    def run(inputs: Arrays) -> Arrays:
        outputs = opened.run([_fed(inputs[places[port.name]], port, task) for port in opened.inputs])
        if not compared:  # some runtimes name their outputs only as they return them
            compared.update(sorted(_output_places(list(outputs), task).items(), key=lambda pair: pair[1]))
            task.output_places = list(compared.values())
            shown = _pairings(list(outputs), compared, task.output_aliases) if task.outputs else []
            send(Matched(places, compared, [name for name in outputs if name not in compared], shown))
            if any(array.dtype == np.float16 for array in outputs.values()):
                task.precision = "float16"
        if not task.outputs:
            return list(outputs.values())
        return [_like(task.outputs[place], outputs[name], opened, task) for name, place in compared.items()]

    return run


def _like(reference: np.ndarray, output: np.ndarray, opened: Opened, task: Task) -> np.ndarray:
    """An output in the reference's dtype. Floats for integers, or integers for floats, stay for the host to see."""
    alike = restored(output, reference)
    if output.dtype.kind == "f":
        is_wrong = reference.dtype.kind in "biu" and opened.has_integer_outputs
    else:  # whoever made a recording may have saved integers as floats
        is_wrong = reference.dtype.kind == "f" and task.form != "artifact"
    return output.reshape(alike.shape) if is_wrong else alike


def _pairings(names: list[str], places: dict[str, int], aliases: Aliases) -> list[Pairing]:
    """The pairs that are open to doubt."""
    if len(names) == len(aliases) == 1:
        return []
    by_name = pair_by_name(names, aliases)
    return [
        Pairing(name, next(iter(aliases[place]), f"number {place + 1}"), name not in by_name or says_nothing(name))
        for name, place in sorted(places.items(), key=lambda pair: pair[1])
        if name not in aliases[place] or name not in by_name
    ]


def _input_places(ports: Sequence[Port], task: Task) -> dict[str, int]:
    names = [port.name for port in ports]
    places = pair_up(names, task.input_aliases, task.idle_inputs)
    if len(places) < len(names):
        raise BadModelFile(
            f"The artifact takes {', '.join(names)}, and the model takes {_spelled(task.input_aliases)}. "
            "Add map_inputs(backend, inputs) to the model file, and return the artifact's inputs by name."
        )
    return places


def _output_places(names: list[str], task: Task) -> dict[str, int]:
    if not task.outputs:  # it is the reference itself
        return {name: place for place, name in enumerate(names)}
    places = pair_up(names, task.output_aliases)
    if len(places) < min(len(names), len(task.outputs)) or not places:
        given = f"The artifact returns {', '.join(names) or 'nothing'}"
        if task.form == "artifact":
            raise BadModelFile(f"{given}, and the reference has {_spelled(task.output_aliases)}. Use the same names.")
        raise BadModelFile(
            f"{given}, and the model returns {_spelled(task.output_aliases)}. "
            "Add map_outputs(backend, outputs) to the model file, and return what the artifact should."
        )
    return places


def _fed(given: np.ndarray, port: Port, task: Task) -> np.ndarray:
    """An input in the artifact's own dtype, such as int32 for int64."""
    array = given if port.dtype in (None, given.dtype.name) else complex_as_pairs(given)
    if port.dtype in (None, array.dtype.name):
        return array
    cast = array.astype(port.dtype)
    if cast.dtype.kind != "f" and not np.array_equal(cast, array):
        fix = "Give inputs of that dtype." if task.form == "artifact" else "Convert it in map_inputs(backend, inputs)."
        raise BadModelFile(f"The artifact takes `{port.name}` as {port.dtype}, which cannot hold its values. {fix}")
    return cast


def _spelled(aliases: Aliases) -> str:
    return ", ".join(known[0] if known else "one without a name" for known in aliases)
