"""A detector in YOLO's manner: one output holds boxes in pixels, and below them scores that are mostly small."""

from __future__ import annotations

import torch
from torch import nn

SIZE, STRIDE, CLASSES = 128, 8, 20


def block(channels_in: int, channels_out: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(channels_in, channels_out, 3, stride, 1)
    nn.init.kaiming_normal_(convolution.weight)
    return nn.Sequential(convolution, nn.SiLU())


class Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(block(3, 8, 2), block(8, 16, 2), block(16, 32, 2))
        self.coarse = nn.Sequential(nn.MaxPool2d(2), block(32, 32), nn.Upsample(scale_factor=2.0))
        self.neck = block(64, 32)
        self.boxes, self.scores = nn.Conv2d(32, 4, 1), nn.Conv2d(32, CLASSES, 1)
        nn.init.constant_(self.scores.bias, -4)
        centres = torch.arange(SIZE // STRIDE) + 0.5
        self.register_buffer("centres", torch.cartesian_prod(centres, centres).T.contiguous()[None])

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        fine = self.fine(image)
        features = self.neck(torch.cat([self.coarse(fine), fine], 1))
        shift, size = self.boxes(features).flatten(2).sigmoid().split(2, 1)
        boxes = 5 * STRIDE * torch.cat([self.centres + 4 * shift - 2, 16 * size], 1)
        return torch.cat([boxes, self.scores(features).flatten(2).sigmoid()], 1)


def build() -> nn.Module:
    return Detector()


def inputs() -> tuple[torch.Tensor]:
    return (torch.randn(1, 3, SIZE, SIZE),)
