"""Nothing is wrong with it."""

import torch


class Model(torch.nn.Module):
    def forward(self, signal):
        return signal.tanh() * 2


def build():
    return Model()


def inputs():
    return (torch.randn(4, 16),)
