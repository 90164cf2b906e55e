"""Nothing is wrong with it."""

import torch


class Model(torch.nn.Module):
    def forward(self, signal):
        assert torch.__version__ >= "1.11"  # on old torch, this alone needs pkg_resources
        return signal.tanh() * 2


def build():
    return Model()


def inputs():
    return (torch.randn(4, 16),)
