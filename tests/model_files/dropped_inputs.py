"""A model with three inputs, of which one never varies. Each factory has an export of its own."""

import collections
import functools

import torch
from torch import nn

Span = collections.namedtuple("Span", "start end")
NAMES = ["ids", "mask", "types"]


class Net(nn.Module):
    def __init__(self, way):
        super().__init__()
        self.way, self.words, self.types, self.head = way, nn.Embedding(50, 8), nn.Embedding(2, 8), nn.Linear(8, 2)

    def forward(self, ids, mask, types):
        hidden = self.words(ids) if self.way.startswith("idle") else self.words(ids) + self.types(types)
        logits = self.head(hidden * mask[..., None].float())
        if self.way == "float_classes":
            return Span(logits[..., 0].argmax(1), logits[..., 1])
        return Span(
            logits[..., 0], self.head(self.words(ids))[..., 1] if self.way == "other_output" else logits[..., 1]
        )


class Exported(nn.Module):
    def __init__(self, net, forward):
        super().__init__()
        self.net, self.call = net, forward

    def forward(self, ids, mask, types=None):
        return tuple(self.call(self.net, ids, mask, types))


def whole(net, ids, mask, types):
    return net(ids, mask, types)


def without_types(net, ids, mask, types):
    return net(ids, mask, torch.zeros(2, 6, dtype=torch.long))


def with_float_classes(net, *arguments):
    start, end = net(*arguments)
    return start.float(), end


# For each way: the names of the artifact's inputs and outputs, and what it computes.
WAYS = {
    "no_types": (NAMES, ["start", "end"], without_types),
    "no_mask": (NAMES, ["start", "end"], lambda net, ids, mask, types: net(ids, torch.ones(2, 6), types)),
    "no_ids": (NAMES, ["start", "end"], lambda net, ids, *rest: net(torch.ones(2, 6, dtype=torch.long), *rest)),
    "idle": (NAMES, ["start", "end"], whole),
    "idle_unnamed": (None, None, whole),
    "other_output": (NAMES, ["end"], lambda *arguments: without_types(*arguments)[1:]),
    "reordered": (NAMES, ["end_logits", "start_logits"], lambda *arguments: whole(*arguments)[::-1]),
    "misnamed": (NAMES, ["end_logits", "start_logits"], whole),
    "float_classes": (NAMES, ["start", "end"], with_float_classes),
}
no_types, no_mask, no_ids, idle, idle_unnamed, other_output, reordered, misnamed, float_classes = (
    functools.partial(Net, way) for way in WAYS
)


def inputs():
    return torch.randint(50, (2, 6)), torch.ones(2, 6, dtype=torch.long), torch.zeros(2, 6, dtype=torch.long)


def export_for(backend, model, example, folder):
    input_names, output_names, forward = WAYS[model.way]
    exported = Exported(model, forward).eval()
    if backend == "torchscript":
        torch.jit.trace(exported, example).save(str(folder / "ours.pt"))
    elif backend == "coreml":
        import coremltools
        import numpy as np

        ports = [coremltools.TensorType(name, (2, 6), np.int32) for name in NAMES]
        traced = torch.jit.trace(exported, example)
        coremltools.convert(traced, inputs=ports, convert_to="mlprogram").save(str(folder / "ours.mlpackage"))
    else:
        names = {"input_names": input_names, "output_names": output_names}
        torch.onnx.export(exported, example, str(folder / "ours.onnx"), **names)
    return folder
