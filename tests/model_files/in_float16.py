"""Models that float16 spoils, and models that only look as if it would."""

import runpy
from pathlib import Path

import torch
from torch import nn


class Overflows(nn.Module):
    """A hidden value passes 65,504, after a mask that overflows to no harm. The output is small again."""

    def __init__(self):
        super().__init__()
        self.attend, self.norm = Masked(), nn.LayerNorm(16)
        self.block = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 16))
        self.block[0].weight.data *= 1000
        self.block[2].weight.data *= 3000

    def forward(self, x):
        return self.norm(self.block(self.attend(x)))


class Underflows(nn.Module):
    def forward(self, x):
        tiny = (x.abs() + 1) * 1e-4
        return x * (tiny * tiny * 1e4 * 1e4)


class LosesPrecision(nn.Module):
    def forward(self, x):
        return torch.sin(x + 3000)


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mask", torch.full((4, 4), torch.finfo(torch.float32).min).triu(1))
        self.register_buffer("hidden", torch.ones(4, 4).triu(2).bool())

    def forward(self, x):
        scores = torch.tanh(x @ x.transpose(0, 1) / 16) - 1
        return (scores + self.mask + self.mask).masked_fill(self.hidden, -torch.inf).softmax(-1) @ x


class LongSum(nn.Module):
    """A kernel sums in float32, so only the mean has to fit."""

    def forward(self, x):
        return (x.reshape(-1, 1).abs() * 100).repeat(1, 2000).mean(1)


class WideNorm(nn.Module):
    """Its squares pass 65,504. OpenVINO keeps them in float32, and an ONNX file declares them float16."""

    def forward(self, x):
        x = x * 500
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)


class Scales(nn.Module):
    """It overflows only on inputs that are far larger than those of inputs()."""

    def forward(self, x):
        return torch.tanh(x * 2000 / 8000) + x * 2000 / 8000


def inputs():
    return (torch.randn(4, 16),)


def halved(folder, model, example, **options):
    """An ONNX file that is float16 between float32 inputs and outputs, as a team's own script would make it."""
    import onnx
    import onnxruntime

    path = str(folder / "half.onnx")
    torch.onnx.export(model, example, path, **options)
    helpers = runpy.run_path(str(Path(onnxruntime.__file__).parent / "transformers" / "float16.py"))
    onnx.save(helpers["convert_float_to_float16"](onnx.load(path), keep_io_types=True), path)
    return path
