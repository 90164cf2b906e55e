"""Models that are easy to judge wrongly. Each takes one input of shape (2, 16, 8)."""

import os
import random

import torch
from torch import nn
from torch.nn import functional


class Packed(nn.Linear):
    """Boxes in pixels, then scores."""

    def __init__(self):
        super().__init__(8, 10)

    def forward(self, signal):
        values = super().forward(signal).sigmoid()
        return torch.cat([640 * values[..., :4], values[..., 4:]], -1)


class FaintHead(nn.Linear):
    """Too faint even for float64 to show."""

    def __init__(self):
        super().__init__(8, 4)

    def forward(self, signal):
        return super().forward(1e-25 * signal), signal.tanh()


class WithConstants(nn.Module):
    def forward(self, signal):
        return signal.tanh(), torch.arange(3.0) + 1, torch.zeros(2)


class BannedTokens(nn.Module):
    def forward(self, signal):
        return signal.masked_fill(torch.arange(8) < 3, float("-inf"))


class Windows(nn.Module):
    """Traced at a length that needs no padding, it never pads."""

    def forward(self, signal):
        if signal.shape[1] % 4:
            signal = functional.pad(signal, (0, 0, 0, 4 - signal.shape[1] % 4))
        return signal.reshape(signal.shape[0], -1, 4, 8).mean(2)


class EvenOnly(nn.Module):
    def forward(self, signal):
        return signal.reshape(signal.shape[0], -1, 16).tanh()


class ShortCut(nn.Module):
    def forward(self, signal):
        return signal.cumsum(1) if signal.shape[1] >= 16 else signal


class Delay(nn.Module):
    """Its state is the last input alone, so repeating an input repeats the state."""

    def __init__(self):
        super().__init__()
        self.register_buffer("last", torch.zeros(2, 16, 8))

    def forward(self, signal):
        joined = self.last + signal
        self.last.copy_(signal)
        return joined


class Remembers(nn.Module):
    """In a plain attribute, which no export follows."""

    last = None

    def forward(self, signal):
        last, self.last = self.last, signal.detach()
        return signal if last is None else signal + last


class Peaks(nn.Module):
    """Most of its top 100 are tied zeros."""

    def forward(self, signal):
        scores, places = (signal - 0.2).relu().flatten(1).topk(100)
        return scores, places, torch.div(places, 8, rounding_mode="floor")


class SaturatedTop(nn.Module):
    """The places of three of the many values that reach 1. A back end's `pick` may take the place of top-k."""

    def pick(self, scores):
        return scores.topk(3)[1]

    def forward(self, signal):
        values = signal[:, :2].flatten(1)
        scores = (values * 10).clamp(max=1)
        return self.use(self.pick(scores), values), scores

    def use(self, places, values):
        return places


class SaturatedColumns(SaturatedTop):
    def use(self, places, values):
        return places + 1000


class SaturatedSum(SaturatedTop):
    def use(self, places, values):
        return values.gather(1, places).sum(1)


class TwinClasses(nn.Module):
    """Classes 1 and 3 always tie."""

    def forward(self, signal):
        return torch.cat([signal[..., :3], signal[..., 1:2], signal[..., 4:]], -1).argmax(-1)


class Quantized(nn.Sequential):
    def __init__(self):
        stubs = torch.quantization
        super().__init__(stubs.QuantStub(), nn.Linear(8, 64), nn.ReLU(), nn.Linear(64, 64), stubs.DeQuantStub())
        self.qconfig = stubs.default_qconfig
        stubs.prepare(self.eval(), inplace=True)(torch.randn(64, 8))
        stubs.convert(self, inplace=True)


class SkipsEmpty(nn.Module):
    """The trace freezes a branch that only zeros take."""

    def forward(self, signal):
        return signal / signal.abs().max() if signal.abs().max() > 0 else signal + 1


class Unstable(nn.Module):
    """With large values, a rounding error decides its answer."""

    def forward(self, signal):
        return (signal * signal * signal).sin()


class SetsItselfUp(nn.Module):
    projection = None

    def forward(self, signal):
        if self.projection is None:
            self.projection = torch.randn(8, 8)
        return signal @ self.projection


class Unseeded(nn.Module):
    """Another model each time that it is loaded."""

    def __init__(self):
        super().__init__()
        self.shift = 100 * random.SystemRandom().random()

    def forward(self, signal):
        return (1e6 * signal).round() / 1e6 + self.shift


class DiesWhenSearched(nn.Module):
    def forward(self, signal):
        if torch.autograd._profiler_enabled():
            os.abort()
        return signal.tanh()
