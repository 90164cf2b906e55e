"""Allocates without end."""

import torch


class Model(torch.nn.Module):
    def forward(self, signal):
        hoard = []
        while True:
            hoard.append(torch.ones(10_000_000))


def build():
    return Model()


def inputs():
    return (torch.randn(4, 16),)
