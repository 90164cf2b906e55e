"""Pairs an artifact's inputs and outputs with those of its reference: by name, or else by order."""

from __future__ import annotations

from typing import Callable, Sequence

import numpy as np

from ..protocol.arrays import complex_as_pairs, restored
from ..protocol.messages import Matched
from ..protocol.stages import BadModelFile
from .interface import Arrays, Opened, Port, Runner, Task

Aliases = Sequence[Sequence[str]]  # for each input or output, what it may be called


def pair_up(names: Sequence[str], aliases: Aliases) -> dict[str, int]:
    """Each name's place among the aliases. Those without a namesake go by order, if as many are left on each side."""
    by_name: dict[str, int] = {}
    for name in names:
        places = [place for place, known in enumerate(aliases) if name in known]
        if len(places) == 1 and places[0] not in by_name.values():
            by_name[name] = places[0]
    names_left = [name for name in names if name not in by_name]
    places_left = [place for place in range(len(aliases)) if place not in by_name.values()]
    return {**by_name, **dict(zip(names_left, places_left))} if len(names_left) == len(places_left) else by_name


def matched_runner(opened: Opened, task: Task, send: Callable[[Matched], None]) -> Runner:
    """A runner that takes the reference's inputs, and returns in its order those outputs that both have."""
    places = _input_places(opened.inputs, task)
    if any(port.dtype == "float16" for port in opened.inputs):
        task.precision = "float16"
    compared: dict[str, int] = {}

    def run(inputs: Arrays) -> Arrays:
        outputs = opened.run([_fed(inputs[places[port.name]], port, task) for port in opened.inputs])
        if not compared:  # some runtimes name their outputs only as they return them
            compared.update(sorted(_output_places(list(outputs), task).items(), key=lambda pair: pair[1]))
            task.output_places = list(compared.values())
            send(Matched(places, compared, [name for name in outputs if name not in compared]))
            if any(array.dtype == np.float16 for array in outputs.values()):
                task.precision = "float16"
        if not task.outputs:
            return list(outputs.values())
        return [restored(outputs[name], task.outputs[place]) for name, place in compared.items()]

    return run


def _input_places(ports: Sequence[Port], task: Task) -> dict[str, int]:
    names = [port.name for port in ports]
    places = pair_up(names, task.input_aliases)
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
