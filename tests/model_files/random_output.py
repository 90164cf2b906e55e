"""No two calls agree."""

import torch


class Model(torch.nn.Module):
    def forward(self, signal):
        return signal + torch.randn_like(signal)


def build():
    return Model()


def inputs():
    return (torch.randn(4, 16),)
