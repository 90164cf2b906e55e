"""The output ignores the input."""

import torch


class Model(torch.nn.Module):
    def forward(self, signal):
        return signal * 0 + 1


def build():
    return Model()


def inputs():
    return (torch.randn(4, 16),)
