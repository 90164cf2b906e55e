"""From torch 1.12 the traced GELU has a second argument, which coremltools 5 does not expect."""

import torch


def build():
    return torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.GELU(), torch.nn.Linear(16, 4))


def inputs():
    return (torch.randn(2, 8),)
