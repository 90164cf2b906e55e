"""A small vision transformer: multi-head attention, layer norm and GELU."""

from __future__ import annotations

import torch
from _calibration import images
from torchvision.models.vision_transformer import VisionTransformer


def build() -> torch.nn.Module:
    model = VisionTransformer(
        image_size=64, patch_size=8, num_layers=4, num_heads=4, hidden_dim=96, mlp_dim=192, num_classes=10
    )
    # torchvision starts both at zero, which makes every output zero.
    torch.nn.init.normal_(model.heads.head.weight, std=0.1)
    torch.nn.init.normal_(model.class_token, std=0.02)
    return model


def inputs() -> tuple[torch.Tensor]:
    return (2 * images(1, 3, 64) - 1,)
