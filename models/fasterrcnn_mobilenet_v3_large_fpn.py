"""Faster R-CNN: anchors, RoIAlign, non-maximum suppression, and shapes that depend on the data."""

from __future__ import annotations

import inspect

import torch
from _calibration import calibrated, images
from torchvision.models.detection import fasterrcnn_mobilenet_v3_large_fpn

SIZE = 224


def build() -> torch.nn.Module:
    # The backbone's weights are downloaded unless refused, and torchvision 0.13 renamed the way to refuse.
    renamed = "weights_backbone" in inspect.signature(fasterrcnn_mobilenet_v3_large_fpn).parameters
    no_download = {"weights_backbone": None} if renamed else {"pretrained_backbone": False}
    model = fasterrcnn_mobilenet_v3_large_fpn(
        num_classes=5, min_size=SIZE, max_size=SIZE, rpn_post_nms_top_n_test=150, **no_download
    )
    return calibrated(model, images(4, 3, SIZE))


def inputs() -> tuple[torch.Tensor]:
    return (images(1, 3, SIZE),)
