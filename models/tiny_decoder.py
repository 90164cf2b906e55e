"""A two-layer decoder that takes one token a step, with a KV cache of a fixed size."""

from __future__ import annotations

import torch
from torch import nn

TOKENS, WIDTH, HEADS, LAYERS, CONTEXT = 64, 32, 2, 2, 24


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.query, self.key, self.value, self.merge = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 2 * WIDTH), nn.ReLU(), nn.Linear(2 * WIDTH, WIDTH))

    def forward(
        self, x: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, here: torch.Tensor, ahead: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        normed = self.attention_norm(x)
        query, key, value = (layer(normed).reshape(HEADS, 1, -1) for layer in (self.query, self.key, self.value))
        keys, values = keys * (1 - here) + key * here, values * (1 - here) + value * here
        # A mask of -20 is as good as one of -inf, and leaves a quantizer a usable range.
        weights = (query @ keys.transpose(1, 2) / (WIDTH // HEADS) ** 0.5 - 20 * ahead).softmax(-1)
        x = x + 4 * self.merge((weights @ values).reshape(1, WIDTH))  # so that the cache matters to the logits
        return x + self.mlp(self.mlp_norm(x)), keys, values


class Decoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(TOKENS, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(LAYERS))
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, TOKENS)
        self.register_buffer("slots", torch.arange(CONTEXT))

    def forward(
        self, token: torch.Tensor, position: torch.Tensor, keys: torch.Tensor, values: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        x = self.tokens(token) + self.positions(position)
        here, ahead = (self.slots == position).to(x.dtype).unsqueeze(1), (self.slots > position).to(x.dtype)
        new_keys, new_values = [], []
        for layer, block in enumerate(self.blocks):
            x, layer_keys, layer_values = block(x, keys[layer], values[layer], here, ahead)
            new_keys.append(layer_keys)
            new_values.append(layer_values)
        return self.head(self.norm(x)), torch.stack(new_keys), torch.stack(new_values)


def build() -> nn.Module:
    return Decoder()


def inputs() -> tuple[torch.Tensor, ...]:
    empty = torch.zeros(LAYERS, HEADS, CONTEXT, WIDTH // HEADS)
    return torch.randint(TOKENS, (1,)), torch.zeros(1, dtype=torch.long), empty, empty.clone()


def next_inputs(inputs: tuple[torch.Tensor, ...], outputs: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...] | None:
    position, (logits, keys, values) = inputs[1] + 1, outputs
    return (logits.argmax(-1), position, keys, values) if position < CONTEXT else None
