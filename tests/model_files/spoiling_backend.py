"""A plugin that runs the eager model, with one thing done otherwise."""

import ctypes

import numpy as np
from torchmatrix_worker.plugin import torch_runner

BACKEND = {"options": {"how": "text"}}
PICKS = {
    "last-of-a-tie": lambda scores: scores.sort(stable=True)[1][:, -3:].flip(1),
    "lowest": lambda scores: (-scores).topk(3)[1],
    "repeated": lambda scores: scores.argmax(1, keepdim=True).repeat(1, 3),
}


def export(model, example, task):
    if task.options["how"] == "zero-scores":
        task.precision = "float16"
    return model


def load(model, task):
    run, how = torch_runner(model, task), task.options["how"]
    if how in PICKS:
        model.model.pick = PICKS[how]

    def spoiled(inputs):
        if how == "crash-on-zeros" and not inputs[0].any():
            ctypes.string_at(0)
        if how == "raise-on-zeros" and not inputs[0].any():
            raise ValueError("empty input")
        if how == "last-bit":
            inputs = [np.nextafter(array, 2 * array) for array in inputs]
        first, *rest = run(inputs)
        if how == "zero-scores":
            first[..., 4:] = 0
        if how == "halve":
            first = first / 2
        if how.startswith("class-"):
            first = np.where(first == 1, int(how[-1]), first)
        if how == "one-up":
            first = first + np.ones_like(first)
        return [first, *rest]

    return spoiled
