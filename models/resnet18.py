"""ResNet-18: residual additions and max pooling."""

from __future__ import annotations

import torch
import torchvision
from _calibration import calibrated, images


def build() -> torch.nn.Module:
    return calibrated(torchvision.models.resnet18(), images(4, 3, 224))


def inputs() -> tuple[torch.Tensor]:
    return (images(1, 3, 224),)
