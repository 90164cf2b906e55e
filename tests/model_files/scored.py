"""Classifies noisy copies of ten patterns."""

import torch
from torch import nn

PATTERNS = torch.randn(10, 16, generator=torch.Generator().manual_seed(0))


def draw(count, seed):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(count) % 10
    return PATTERNS[labels] + torch.randn(count, 16, generator=generator), labels


def build():
    model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 10))
    optimizer, (rows, labels) = torch.optim.Adam(model.parameters(), 0.03), draw(500, 1)
    with torch.enable_grad():
        for _ in range(30):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(rows), labels).backward()
            optimizer.step()
    return model


def inputs():
    return (PATTERNS[torch.randint(10, (1,))] + torch.randn(1, 16),)


def dataset():
    rows, labels = draw(600, 2)
    for number, label in enumerate(labels):
        yield (rows[number][None],), label
