"""What makes the zoo's random weights behave like trained ones.

With default weights a deep network's output barely moves with its input, and fresh batch norm
statistics make a wrongly folded norm look right. Either would let a broken back end pass.
"""

from __future__ import annotations

import torch
from torch import nn
from torch.nn import functional


def images(count: int, channels: int, size: int) -> torch.Tensor:
    """Blotches under fine grain, in 0..1. Plain noise all looks alike after pooling."""
    blotches = torch.rand(count, channels, 6, 6)
    smooth = functional.interpolate(blotches, size=(size, size), mode="bilinear", align_corners=False)
    return 0.8 * smooth + 0.2 * torch.rand(count, channels, size, size)


def _adopt_statistics(norm: nn.Module, arguments: tuple[torch.Tensor]) -> None:
    (features,) = arguments
    norm.running_mean.copy_(features.mean((0, 2, 3)))
    norm.running_var.copy_(features.var((0, 2, 3)) + 1e-3)
    norm.weight.uniform_(0.6, 1.0)
    # A positive shift keeps most units active, so rounding errors do not grow layer by layer.
    norm.bias.uniform_(0.2, 0.8)


def calibrated(model: nn.Module, batch: torch.Tensor) -> nn.Module:
    """Fit every batch norm, frozen ones included, to what reaches it from `batch`."""
    norms = [module for module in model.modules() if hasattr(module, "running_var")]
    hooks = [norm.register_forward_pre_hook(_adopt_statistics) for norm in norms]
    with torch.no_grad():
        model.eval()(batch)
    for hook in hooks:
        hook.remove()
    return model
