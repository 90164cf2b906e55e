"""A detector whose one output holds boxes in pixels (4 rows) and scores in 0..1 (8 rows), as YOLO's does.

A quantizer that gives this output one scale rounds every score to 0.
"""

from __future__ import annotations

import torch
from _calibration import calibrated, images
from torch import nn

CLASSES, PIXELS = 8, 640


def block(channels_in: int, channels_out: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(channels_in, channels_out, 3, 2, 1), nn.BatchNorm2d(channels_out), nn.SiLU())


class Decode(nn.Module):
    def forward(self, predictions: torch.Tensor) -> torch.Tensor:
        boxes, scores = predictions.flatten(2).split([4, CLASSES], 1)
        return torch.cat([PIXELS * boxes.sigmoid(), scores.sigmoid()], 1)


class Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.backbone = nn.Sequential(block(3, 16), block(16, 32))
        self.head = nn.Sequential(nn.Conv2d(32, 4 + CLASSES, 3, 2, 1), nn.BatchNorm2d(4 + CLASSES))
        self.decode = Decode()

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.decode(self.head(self.backbone(image)))


def build() -> nn.Module:
    return calibrated(Detector(), images(8, 3, 64))


def inputs() -> tuple[torch.Tensor]:
    return (images(1, 3, 64),)
