"""Sound as it is; only the float64 copy crashes."""

import os

import torch


class Model(torch.nn.Module):
    def forward(self, signal):
        if signal.dtype == torch.float64:
            os.abort()
        return signal.tanh()


def build():
    return Model()


def inputs():
    return (torch.randn(4, 16),)
