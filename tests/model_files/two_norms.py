"""Two convolutions with batch norms on one tensor, which onnxscript 0.5.6 folds wrongly."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Sequential(nn.Conv2d(4, 6, size, padding=size // 2, bias=False), nn.BatchNorm2d(6)) for size in (3, 1)
        )
        for _, norm in self.branches:
            norm.running_mean.normal_()

    def forward(self, image):
        image = image.relu()
        return self.branches[0](image).relu() + self.branches[1](image)


def build():
    return Model()


def inputs():
    return (torch.randn(1, 4, 8, 8),)
