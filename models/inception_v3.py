"""Inception v3 with `transform_input`, as the pretrained model has it."""

from __future__ import annotations

import torch
import torchvision
from _calibration import calibrated, images


def build() -> torch.nn.Module:
    model = torchvision.models.inception_v3(transform_input=True, aux_logits=False, init_weights=False)
    return calibrated(model, images(3, 3, 299))


def inputs() -> tuple[torch.Tensor]:
    return (images(1, 3, 299),)
