"""Half of the output is NaN."""

import torch


class Model(torch.nn.Module):
    def forward(self, signal):
        return signal.sqrt()


def build():
    return Model()


def inputs():
    return (torch.randn(4, 16),)
