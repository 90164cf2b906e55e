"""How an input lies in memory. NumPy arrays travel in row-major order, so torch's runtimes get it put back."""

from __future__ import annotations

import torch

CHANNELS_LAST = ([0, 2, 3, 1], [0, 2, 3, 4, 1])


def axis_order(tensor: torch.Tensor) -> list[int]:
    """A tensor's axes from the longest stride to the shortest. Empty for row-major order."""
    if tensor.layout != torch.strided or tensor.is_contiguous() or 0 in tensor.stride():
        return []
    for order in CHANNELS_LAST:
        if len(order) == tensor.dim() and tensor.permute(order).is_contiguous():
            return order
    order = sorted(range(tensor.dim()), key=lambda axis: -tensor.stride(axis))
    return [] if order == sorted(order) else order


def in_order(tensor: torch.Tensor, order: list[int]) -> torch.Tensor:
    """A copy in this axis order. Axes of length 1 get their usual strides too, since exporters read those."""
    if tensor.layout != torch.strided:
        return tensor.clone()
    if not order:
        return tensor.clone(memory_format=torch.contiguous_format)
    back = [order.index(axis) for axis in range(len(order))]
    return tensor.permute(order).clone(memory_format=torch.contiguous_format).permute(back)


def laid_out_like(sample: list[torch.Tensor], example: list[torch.Tensor]) -> list[torch.Tensor]:
    return [in_order(tensor, axis_order(like)) for tensor, like in zip(sample, example)]
