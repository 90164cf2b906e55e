"""A recurrent cell whose state is passed from step to step, and a decoder whose cache grows."""

import torch
from torch import nn


class Recurrent(nn.Module):
    def __init__(self, slips_from=None):
        super().__init__()
        self.embed, self.mix, self.head = nn.Embedding(20, 8), nn.Linear(8, 8), nn.Linear(8, 20)
        self.slips_from = slips_from

    def forward(self, token, position, cache):
        state = torch.tanh(self.embed(token) + self.mix(cache))
        if self.slips_from and torch.jit.is_tracing():
            state = state + 0.1 * (position >= self.slips_from).float()
        return self.head(state), state


class Growing(Recurrent):
    def forward(self, token, position, cache):
        cache = torch.cat([cache, self.embed(token)])
        weights = (self.mix(cache[-1:]) @ cache.t()).softmax(-1)
        return self.head(weights @ cache), cache


def build():
    return Recurrent()


def slips():
    return Recurrent(slips_from=6)


def grows():
    return Growing()


def inputs():
    return torch.randint(20, (1,)), torch.zeros(1, dtype=torch.long), torch.zeros(1, 8)


def next_inputs(inputs, outputs):
    logits, cache = outputs
    return logits.argmax(-1), inputs[1] + 1, cache
