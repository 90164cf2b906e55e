"""A model with named inputs and outputs. Each factory has an export of its own."""

import functools
import subprocess
import sys

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self, way):
        super().__init__()
        self.way, self.left, self.right = way, nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, first, second):
        return {"total": self.left(first) + self.right(second), "half": self.right(second).relu()}


class Exported(nn.Module):
    def __init__(self, net, forward):
        super().__init__()
        self.net, self.call = net, forward

    def forward(self, one, other):
        return self.call(self.net, one, other)


# For each way: the names of the artifact's inputs and outputs, and what it computes.
WAYS = {
    "by_name": (["second", "first"], ["half", "total"], lambda net, a, b: tuple(net(b, a).values())[::-1]),
    "by_order": (["a", "b"], ["x", "y"], lambda net, a, b: tuple(net(a, b).values())),
    "one_output": (["first", "second"], ["total"], lambda net, a, b: net(a, b)["total"]),
    "swapped": (["first", "second"], ["total", "half"], lambda net, a, b: tuple(net(b, a).values())),
    "unmatched": (["a", "b"], ["x"], lambda net, a, b: net(a, b)["total"]),
}


by_name, by_order, one_output, swapped, unmatched = (functools.partial(Net, way) for way in WAYS)
built_in, by_command, raises = (functools.partial(Net, way) for way in ("built_in", "by_command", "raises"))


def inputs():
    return {"second": torch.randn(2, 4), "first": torch.randn(2, 4)}


def export_for(backend, model, example, folder):
    if backend != "onnxruntime" or model.way == "built_in":
        return None
    if model.way == "raises":
        raise NotImplementedError("our exporter has no rule for this")
    input_names, output_names, forward = WAYS.get(model.way, WAYS["by_order"])
    path, example = folder / "ours.onnx", (example["first"], example["second"])
    torch.onnx.export(Exported(model, forward), example, str(path), input_names=input_names, output_names=output_names)
    model.left = None  # as an export that works in place leaves it
    if model.way != "by_command":
        return path
    split = "import onnx; onnx.save(onnx.load('ours.onnx'), 'out/a.onnx', save_as_external_data=True, size_threshold=0)"
    (folder / "out").mkdir()
    subprocess.run([sys.executable, "-c", split], cwd=folder, check=True)
    return folder / "out"
