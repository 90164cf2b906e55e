"""Argmax, top-k, sort and rounding, with their ties decided in another way."""

from __future__ import annotations

from typing import Any

import torch

# For each, the place of `dim` among its arguments, and its default. None is all elements as one row.
SELECTIONS: dict[str, tuple[int, int | None]] = {
    **dict.fromkeys(("argmax", "argmin", "max", "min", "median"), (1, None)),
    **dict.fromkeys(("sort", "argsort"), (1, -1)),
    **dict.fromkeys(("topk", "kthvalue"), (2, -1)),
}
_CASTS = ("to_copy", "to", "type", "type_as", "long", "int", "short", "byte", "char")
_THRESHOLDS = ("gt", "ge", "lt", "le", "sign", "bucketize")
ROUNDINGS = ("round", "floor", "ceil", "trunc", "floor_divide", "floordiv", *_CASTS, *_THRESHOLDS)
NAMES = (*SELECTIONS, *ROUNDINGS)


def can_tie(name: str, op: Any, args: Any, keywords: dict[str, Any]) -> bool:
    values = args[0] if args else None
    if not isinstance(values, torch.Tensor) or values.layout != torch.strided or values.is_quantized:
        return False
    if not values.numel() or values.is_complex() or values.dtype == torch.bool or "out" in keywords:
        return False
    if name in ("argmax", "argmin", "max", "min") and not values.is_floating_point():
        return False  # the first of equal integers is promised, and models rely on it to find a token
    if name in ("max", "min", "median"):  # without a dimension they give no index
        return isinstance(_dimension(name, args, keywords), int) and values.dim() > 0
    if name in SELECTIONS:
        return bool(values.dim() > 0)
    if name in _CASTS and values.is_floating_point():
        cast = op(*args, **keywords)
        return isinstance(cast, torch.Tensor) and not cast.is_floating_point() and cast.dtype != torch.bool
    return bool(values.is_floating_point())


def rounded(op: Any, args: Any, keywords: dict[str, Any], shift: torch.Tensor) -> Any:
    values, *rest = args
    shifted = (values.double() + shift).to(values.dtype)
    result = op(shifted, *rest, **keywords)
    in_place = getattr(op, "overloadpacket", op).__name__.endswith("_") and result.data_ptr() == shifted.data_ptr()
    return values.copy_(result) if in_place else result


def selected(
    name: str, op: Any, args: Any, keywords: dict[str, Any], noise: torch.Tensor, lengths: range, turn: int
) -> Any:
    """The op's result if each run of tied values with one of these `lengths` were rotated by `turn` places."""
    values, *rest = args
    dimension = _dimension(name, args, keywords)
    if dimension is None:
        ranks = _rotated_ranks(values.flatten(), noise.flatten(), lengths, turn).view(values.shape)
    else:
        rows = [tensor.transpose(dimension, -1) for tensor in (values, noise)]
        ranks = _rotated_ranks(rows[0], rows[1], lengths, turn).transpose(dimension, -1)
    # Each key sorts by its rank and still says where its value is.
    count = values.numel()
    result = op(ranks * count + torch.arange(count).view(values.shape), *rest, **keywords)
    if isinstance(result, torch.Tensor):
        return result
    return type(result)((values.flatten()[result[0] % count], result[1]))


def _dimension(name: str, args: Any, keywords: dict[str, Any]) -> Any:
    place, default = SELECTIONS[name]
    return args[place] if len(args) > place else keywords.get("dim", keywords.get("axis", default))


def _rotated_ranks(values: torch.Tensor, noise: torch.Tensor, lengths: range, turn: int) -> torch.Tensor:
    ordered, order = values.double().sort(-1)
    tied = (ordered[..., 1:] == ordered[..., :-1]) | (
        ordered[..., 1:] - ordered[..., :-1] <= noise.gather(-1, order)[..., 1:]
    )
    begins = torch.cat([torch.ones_like(order[..., :1], dtype=torch.bool), ~tied], -1)
    place = torch.arange(values.shape[-1]).expand(order.shape)
    start = (place * begins).cummax(-1)[0]
    length = torch.zeros_like(order).scatter_add(-1, start, torch.ones_like(order)).gather(-1, start)
    chosen = (length >= lengths.start) & (length < lengths.stop)
    ranks = torch.where(chosen, start + (place - start + turn) % length, place)
    return torch.empty_like(order).scatter(-1, order, ranks)
