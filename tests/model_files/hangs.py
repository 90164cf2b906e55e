"""Starts a daemon, then never returns to Python."""

import itertools
import subprocess

import torch


class Model(torch.nn.Module):
    def forward(self, signal):
        subprocess.run(["sh", "-c", "sleep 600 & echo $! > daemon.pid"], start_new_session=True)
        return signal + sum(itertools.repeat(0))


def build():
    return Model()


def inputs():
    return (torch.randn(4, 16),)
