"""A small U-Net: skip connections, one bilinear and one learned upsampling."""

from __future__ import annotations

import torch
from _calibration import calibrated, images
from torch import nn


def block(channels_in: int, channels_out: int) -> nn.Module:
    convolution = nn.Conv2d(channels_in, channels_out, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(channels_out), nn.ReLU())


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.pool = nn.MaxPool2d(2)
        self.down_full, self.down_half, self.bottom = block(3, 8), block(8, 16), block(16, 32)
        self.interpolate = nn.Upsample(scale_factor=2.0, mode="bilinear", align_corners=False)
        self.up_half = block(32 + 16, 16)
        self.deconvolve = nn.ConvTranspose2d(16, 8, 2, stride=2)
        self.up_full = block(8 + 8, 8)
        self.head = nn.Conv2d(8, 2, 1)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        full = self.down_full(image)
        half = self.down_half(self.pool(full))
        bottom = self.bottom(self.pool(half))
        half = self.up_half(torch.cat([self.interpolate(bottom), half], dim=1))
        full = self.up_full(torch.cat([self.deconvolve(half), full], dim=1))
        return self.head(full)


def build() -> nn.Module:
    return calibrated(UNet(), images(8, 3, 64))


def inputs() -> tuple[torch.Tensor]:
    return (images(1, 3, 64),)
