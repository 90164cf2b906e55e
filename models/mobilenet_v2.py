"""MobileNetV2: depthwise convolutions and ReLU6."""

from __future__ import annotations

import torch
import torchvision
from _calibration import calibrated, images


def build() -> torch.nn.Module:
    return calibrated(torchvision.models.mobilenet_v2(), images(4, 3, 224))


def inputs() -> tuple[torch.Tensor]:
    return (images(1, 3, 224),)
