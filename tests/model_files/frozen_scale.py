"""Tracing freezes the scale, so the trace is right on its own example alone."""

import torch


class Model(torch.nn.Module):
    def forward(self, signal):
        return signal / float(signal.abs().max())


def build():
    return Model()


def inputs():
    return (torch.randn(4, 16),)
