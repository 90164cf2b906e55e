"""Already TorchScript, with scalar, integer and boolean outputs."""

import torch


class Model(torch.nn.Module):
    def forward(self, signal):
        return signal.mean(), signal.argmax(1), signal > 0


def build():
    return torch.jit.script(Model())


def inputs():
    return (torch.randn(4, 16),)
