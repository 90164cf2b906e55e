"""The artifact takes 8-bit pixels with their channels last, and returns probabilities."""

import torch
from torch import nn


class Shipped(nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, pixels):
        return self.net(pixels.permute(0, 3, 1, 2).float() / 255).softmax(1)


def build():
    return nn.Conv2d(3, 4, 3)


def inputs():
    return (torch.randint(256, (1, 3, 6, 6)) / 255,)


def map_inputs(backend, inputs):
    return {"pixels": (255 * inputs[0]).round().clamp(0, 255).to(torch.uint8).permute(0, 2, 3, 1)}


def map_outputs(backend, outputs):
    return outputs.softmax(1)


def export_for(backend, model, example, folder):
    pixels = map_inputs(backend, example)["pixels"]
    if backend == "torchscript":
        torch.jit.trace(Shipped(model), pixels).save(str(folder / "ours.pt"))
    else:
        torch.onnx.export(Shipped(model), pixels, str(folder / "ours.onnx"), input_names=["pixels"])
    return folder
