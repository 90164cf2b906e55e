"""Reads a null pointer."""

import ctypes

import torch


class Model(torch.nn.Module):
    def forward(self, signal):
        return signal + len(ctypes.string_at(0))


def build():
    return Model()


def inputs():
    return (torch.randn(4, 16),)
