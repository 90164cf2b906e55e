"""ONNX has GridSample only from opset 16."""

import torch


class Warp(torch.nn.Module):
    def forward(self, image, grid):
        return torch.nn.functional.grid_sample(image, grid, align_corners=False)


def build():
    return Warp()


def inputs():
    return torch.randn(1, 2, 4, 4), torch.rand(1, 3, 3, 2) * 2 - 1
