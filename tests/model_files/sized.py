"""Models whose smallest sizes are easy to judge wrongly. Each takes one input of shape (4, 16, 8)."""

import torch
from torch import nn


class Plain(nn.Linear):
    def __init__(self):
        super().__init__(8, 3)


class Squeezes(Plain):
    """For a batch of one, eager torch's own output has no batch axis."""

    def forward(self, signal):
        return super().forward(signal).mean(1, keepdim=True).squeeze()


class AloneDiffers(Plain):
    """Every exporter keeps only the branch that the example took."""

    def forward(self, signal):
        scores = super().forward(signal)
        return scores if signal.shape[0] == 1 else scores - scores.mean(0)


class Wide(nn.Conv1d):
    """It needs a sequence of 5."""

    def __init__(self):
        super().__init__(8, 3, 5)

    def forward(self, signal):
        return super().forward(signal.transpose(1, 2))


class Spread(nn.Module):
    """The variance of one value is NaN."""

    def forward(self, signal):
        return signal.var(1)


class Positions(nn.Module):
    """It has no position beyond 40."""

    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.randn(40, 8))

    def forward(self, signal):
        return signal + self.table[: signal.shape[1]]


class LongDiffers(nn.Module):
    def forward(self, signal):
        return signal.tanh() if signal.shape[1] < 40 else signal.sin()


class FixedBatch(nn.Module):
    """torch.export finds that this takes one size only."""

    def forward(self, signal):
        return signal.reshape(int(signal.shape[0]), -1).tanh()
