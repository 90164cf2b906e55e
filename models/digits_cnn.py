"""A classifier for 28x28 digits."""

from __future__ import annotations

import torch
from _calibration import calibrated, images
from torch import nn


def build() -> nn.Module:
    model = nn.Sequential(
        nn.Conv2d(1, 16, 3),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(16, 32, 3),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(32 * 5 * 5, 64),
        nn.ReLU(),
        nn.Dropout(0.25),
        nn.Linear(64, 10),
        nn.LogSoftmax(dim=1),
    )
    return calibrated(model, images(16, 1, 28))


def inputs() -> tuple[torch.Tensor]:
    return (images(1, 1, 28),)
