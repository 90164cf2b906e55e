"""Changes its argument in place."""

import torch


class Model(torch.nn.Module):
    def forward(self, signal):
        return signal.add_(1).tanh()


def build():
    return Model()


def inputs():
    return (torch.randn(4, 16),)
