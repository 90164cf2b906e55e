"""Ops that pick places by their values, as argmax and top-k do, and the other places that they could pick in a tie."""

from __future__ import annotations

from typing import Any

import torch

# For each op, the place of `dim` among its arguments, and its default. None is all elements as one row.
SELECTIONS: dict[str, tuple[int, int | None]] = {
    **dict.fromkeys(("argmax", "argmin", "max", "min", "median"), (1, None)),
    **dict.fromkeys(("sort", "argsort"), (1, -1)),
    **dict.fromkeys(("topk", "kthvalue"), (2, -1)),
}


def dimension_of(name: str, args: Any, keywords: dict[str, Any]) -> Any:
    place, default = SELECTIONS[name]
    return args[place] if len(args) > place else keywords.get("dim", keywords.get("axis", default))


class Selection:
    """One call of such an op. `noise` says how far each of its values may move."""

    def __init__(self, name: str, op: Any, args: Any, keywords: dict[str, Any], noise: torch.Tensor) -> None:
        self._values, *self._rest = args
        self._op, self._keywords = op, keywords
        self._dimension = dimension_of(name, args, keywords)
        self._result = op(*args, **keywords)
        self._rows, self._noise = self._as_rows(self._values).double(), self._as_rows(noise)
        self.picks = _indices_in(self._result)

    def rotated(self, turn: int) -> torch.Tensor:
        """The picks if each run of tied values were rotated by `turn` places."""
        ordered, order = self._rows.sort(-1)
        lower, upper = ordered[..., :-1], ordered[..., 1:]
        tied = (upper == lower) | (upper - lower <= self._noise.gather(-1, order)[..., 1:])
        begins = torch.cat([torch.ones_like(order[..., :1], dtype=torch.bool), ~tied], -1)
        place = torch.arange(order.shape[-1]).expand(order.shape)
        start = (place * begins).cummax(-1)[0]
        length = torch.zeros_like(order).scatter_add(-1, start, torch.ones_like(order)).gather(-1, start)
        return self._picks_by(order, start + (place - start + turn) % length)

    def jittered(self, generator: torch.Generator) -> torch.Tensor:
        """The picks if each value moved at random within its noise, and equal values came in any order."""
        shifts, luck = (torch.rand(self._rows.shape, generator=generator, dtype=torch.float64) for _ in range(2))
        shuffle = luck.argsort(-1)
        moved = (self._rows + (shifts - 0.5) * self._noise).gather(-1, shuffle)
        order = shuffle.gather(-1, moved.argsort(-1))
        return self._picks_by(order, torch.arange(order.shape[-1]).expand(order.shape))

    def arbitrary(self, generator: torch.Generator) -> torch.Tensor:
        """Picks that ignore the values."""
        order = torch.rand(self._rows.shape, generator=generator).argsort(-1)
        return self._picks_by(order, torch.arange(order.shape[-1]).expand(order.shape))

    def claimed(self, indices: torch.Tensor) -> torch.Tensor:
        """A back end's picks, but for the rows in which they are out of range or name one place twice."""
        if indices.numel() != self.picks.numel():  # an earlier tie has changed the model's course
            return self.picks
        rows = self._as_rows(indices.reshape(self.picks.shape))
        ordered = rows.sort(-1)[0]
        is_sound = ((rows >= 0) & (rows < self._rows.shape[-1])).all(-1, keepdim=True)
        is_sound &= (ordered[..., 1:] != ordered[..., :-1]).all(-1, keepdim=True)
        return self._like(self.picks, torch.where(is_sound, rows, self._as_rows(self.picks)))

    def where_tied(self, picks: torch.Tensor) -> torch.Tensor:
        """These picks where their values tie with those of the op's own, and its own elsewhere."""
        own, other = self._as_rows(self.picks), self._as_rows(picks)
        own_value, other_value = self._rows.gather(-1, own), self._rows.gather(-1, other)
        noise = self._noise.gather(-1, own) + self._noise.gather(-1, other)
        ties = (own_value == other_value) | ((own_value - other_value).abs() <= noise)
        return self._like(self.picks, torch.where(ties, other, own))

    def result_with(self, picks: torch.Tensor) -> Any:
        if isinstance(self._result, torch.Tensor):
            return picks
        values = self._like(self._result[0], self._as_rows(self._values).gather(-1, self._as_rows(picks)))
        return type(self._result)((values, picks))

    def _picks_by(self, order: torch.Tensor, ranks: torch.Tensor) -> torch.Tensor:
        """What the op picks if the values at the places in `order` have these ranks."""
        keys = self._like(self._values, torch.empty_like(order).scatter(-1, order, ranks))
        return _indices_in(self._op(keys, *self._rest, **self._keywords))

    def _as_rows(self, tensor: torch.Tensor) -> torch.Tensor:
        """The op's values or picks, with its dimension last."""
        if self._dimension is None:
            return tensor.flatten()
        kept = tensor if tensor.dim() == self._values.dim() else tensor.unsqueeze(self._dimension)
        return kept.transpose(self._dimension, -1)

    def _like(self, tensor: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        back = rows if self._dimension is None else rows.transpose(self._dimension, -1)
        return torch.empty_like(tensor, dtype=rows.dtype).copy_(back.reshape(tensor.shape))


def _indices_in(result: Any) -> torch.Tensor:
    return result if isinstance(result, torch.Tensor) else result[1]
