"""Two ops that converters lack, and one of each other trap. Tests name its lines."""

import torch


class Model(torch.nn.Module):
    def forward(self, signal, steps):
        first = torch.lgamma(signal)
        second = torch.digamma(signal)
        scaled = second * 0.3
        if signal.sum() > 0:
            scaled = scaled + steps
        return first + scaled


def build():
    return Model()


def inputs():
    return torch.rand(2, 4) + 1, torch.randint(5, (2, 4))
