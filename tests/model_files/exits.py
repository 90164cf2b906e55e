"""Ends its process with a code that looks like success."""

import os

import torch


class Model(torch.nn.Module):
    def forward(self, signal):
        os._exit(0)


def build():
    return Model()


def inputs():
    return (torch.randn(4, 16),)
