"""A transformer in BERT's manner: tokens and a mask in, hidden states and a pooled vector out."""

from __future__ import annotations

import torch
from torch import nn

WIDTH, HEADS, LENGTH, WORDS = 64, 4, 16, 500


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv, self.mix = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))
        self.after_attention, self.after_mlp = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)

    def forward(self, states: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        query, key, value = self.qkv(states).view(-1, LENGTH, 3, HEADS, WIDTH // HEADS).permute(2, 0, 3, 1, 4)
        attended = (query @ key.transpose(2, 3) + bias).softmax(-1) @ value
        states = self.after_attention(states + self.mix(attended.transpose(1, 2).flatten(2)))
        return self.after_mlp(states + self.mlp(states))


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(WORDS, WIDTH), nn.Parameter(torch.randn(LENGTH, WIDTH))
        self.blocks = nn.ModuleList(Block() for _ in range(3))
        self.pool = nn.Linear(WIDTH, WIDTH)

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        states = self.words(tokens) + self.places
        for block in self.blocks:
            states = block(states, -10_000 * (1 - mask[:, None, None].float()))
        return states, self.pool(states[:, 0]).tanh()


def build() -> nn.Module:
    return Encoder()


def inputs() -> tuple[torch.Tensor, torch.Tensor]:
    return torch.randint(WORDS, (2, LENGTH)), torch.ones(2, LENGTH, dtype=torch.long)
