"""A plugin that runs a trace. On its target, the width of the input chooses how it misbehaves."""

import ctypes
import os
import signal
import time
from pathlib import Path

import torch
from torchmatrix_worker.plugin import torch_runner, trace

BACKEND = {"targets": ["qemu", "ssh"], "runtime": ["torch"], "options": {"sick": "boolean"}}
MOODS = {3: "crash", 4: "hang", 5: "wait", 6: "raise", 7: "terminate"}


def export(model, example, task):
    (task.folder / "empty").mkdir()
    return trace(model, example, task)


def load(artifact, task):
    assert (task.folder / "empty").is_dir()  # as in a Core ML package without weights
    mood = "crash" if task.options.get("sick") else MOODS.get(task.inputs[0].shape[-1])
    if mood == "crash":
        ctypes.string_at(0)
    if mood == "raise":
        raise RuntimeError("no kernel for this")
    if mood == "terminate":
        os.kill(os.getpid(), signal.SIGTERM)
    if mood == "wait" and not Path(os.environ["SIGNAL"]).exists():
        Path(os.environ["SIGNAL"]).touch()
        mood = "hang"
    if mood == "hang":
        time.sleep(1000)
    return torch_runner(torch.jit.load(str(artifact)), task)
