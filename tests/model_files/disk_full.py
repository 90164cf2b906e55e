"""Meets trouble that is the machine's."""

import errno
import os

import torch


class Model(torch.nn.Module):
    def forward(self, signal):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def build():
    return Model()


def inputs():
    return (torch.randn(4, 16),)
