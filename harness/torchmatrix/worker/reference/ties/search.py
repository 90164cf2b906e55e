"""Runs eager torch with its ties decided in other ways, and with its roundings made afresh."""

from __future__ import annotations

import contextlib
import re
import sys
from pathlib import Path
from typing import Any, Callable, Iterator

import torch

from ... import protocol
from ...backends.interface import Arrays
from ...models.nesting import FlatModel
from ...models.state import state_kept
from ...protocol.arrays import digest_of, save_samples
from ...protocol.messages import Searched
from ...protocol.requests import SearchTies
from ..answers import answer, answer_if_any, are_same, in_float64
from . import ops
from .interception import intercepting

EPSILON = 2**-23
# How many times eager's own float32 error a value may move, by the precision that the back end computes in.
NOISE_FACTORS = {"float32": 8, "float16": 2 * 2**13, "bfloat16": 2 * 2**16}
ASSUMED_ERROR, LARGEST_ERROR = 16 * EPSILON, 1024 * EPSILON  # more than that comes from an earlier tie
SMALLEST_MASK = 1e4
LONGEST_LISTED_TIE = 5  # up to this many tied values, each is tried in each place
LONG_TIE_TURNS = (1, 10_007, 20_011, 30_011, 40_009, 50_021)
QUANTIZATION_LEVELS, QUANTIZATION_RUNS = 255, 3
_QUANTIZES = re.compile(r"quantized::|::quantize_per_|fake_quant")


def search_ties(model: FlatModel, samples: dict[str, list[torch.Tensor]], wanted: SearchTies, folder: Path) -> Searched:
    """Saves the other answers that eager torch could give. `samples` are in the order of the checked calls."""
    example = next(iter(samples.values()))
    with state_kept(model) if wanted.stateful else contextlib.nullcontext():
        if digest_of(answer(model, example)) != wanted.first_answer:
            print("[torchmatrix] loaded again, the model answers otherwise, so its ties cannot be found. Seed it.")
            save_samples(folder / protocol.OTHER_ANSWERS, [])
            return Searched([], [])
        quantized = _is_quantized(model, example)
    labels, answers = [], []
    for name, sample in samples.items():
        if name in wanted.inputs:
            search = _Search(model, sample, wanted.precision, quantized)
            found = search.other_answers() + (search.precise_answers() if name in wanted.edge_inputs else [])
            labels += [[name, way] for way, _ in found]
            answers += [arrays for _, arrays in found]
        if wanted.stateful:
            answer(model, sample)
    save_samples(folder / protocol.OTHER_ANSWERS, answers)
    return Searched(wanted.inputs, labels)


def _is_quantized(model: FlatModel, sample: list[torch.Tensor]) -> bool:
    with torch.autograd.profiler.profile() as profile:
        answer(model, sample)
    return any(_QUANTIZES.search(event.name) for event in profile.function_events)


class _Search:
    def __init__(self, model: FlatModel, sample: list[torch.Tensor], precision: str, quantized: bool) -> None:
        self._model = model
        self._sample = sample
        self._precision = precision
        self._quantized = quantized

    def other_answers(self) -> list[tuple[str, Arrays]]:
        """The answers with ties decided otherwise, each with the way in which it came about."""
        seen = self._values_at_ops(lambda: self._answer(self._sample))
        found = [("requantized", self._requantized()) for _ in range(QUANTIZATION_RUNS if self._quantized else 0)]
        if not seen:
            return found
        precise = self._values_at_ops(lambda: in_float64(self._model, [self._sample]))
        if [(name, values.shape) for name, values in precise] != [(name, values.shape) for name, values in seen]:
            precise = []
        noises = [self._noise(values, precise[at][1] if precise else None) for at, (_, values) in enumerate(seen)]
        names = {name for name, _ in seen}
        if names & set(ops.ROUNDINGS):
            found += [("rounded", self._decided_otherwise(noises, shift=shift)) for shift in (-1, 1)]
        if names & set(ops.SELECTIONS):
            short, long = range(2, LONGEST_LISTED_TIE + 1), range(LONGEST_LISTED_TIE + 1, sys.maxsize)
            found += self._reordered("reordered", noises, short, list(range(LONGEST_LISTED_TIE)))
            found += self._reordered("shuffled", noises, long, [0, *LONG_TIE_TURNS])
        return found

    def precise_answers(self) -> list[tuple[str, Arrays]]:
        """The answers to a nudged input and in float64, which show whether an edge input is answered stably."""
        nudged = [
            tensor * (1 + 4 * torch.finfo(tensor.dtype).eps * torch.randn_like(tensor))
            if tensor.is_floating_point() and not torch.equal(tensor, tensor.round())
            else tensor
            for tensor in self._sample
        ]
        precise = in_float64(self._model, [self._sample])
        return [("nudged", self._answer(nudged)), *(("float64", arrays) for arrays in precise)]

    def _answer(self, sample: list[torch.Tensor]) -> Arrays:
        with state_kept(self._model):
            return answer_if_any(self._model, sample)

    def _values_at_ops(self, run: Callable[[], object]) -> list[tuple[str, torch.Tensor]]:
        seen = []

        def note(name: str, op: Any, args: Any, keywords: dict[str, Any]) -> Any:
            if ops.can_tie(name, op, args, keywords):
                seen.append((name, args[0].detach().clone()))
            return op(*args, **keywords)

        with intercepting(ops.NAMES, note):
            run()
        return seen

    def _noise(self, values: torch.Tensor, precise: torch.Tensor | None) -> torch.Tensor:
        """How far each value may move. One that is computed without rounding may not, so 2.5 must still round to 2."""
        wide = values.double()
        sizes = wide.abs()[torch.isfinite(wide) & (wide != 0)]
        if not values.is_floating_point() or not sizes.numel():
            return torch.zeros_like(wide)
        if self._quantized:
            return torch.full_like(wide, 2 * float(sizes.max()) / QUANTIZATION_LEVELS)
        unmasked = sizes[sizes < SMALLEST_MASK]
        scale = wide.abs() + (unmasked if unmasked.numel() else sizes).median()
        exact = 2 * wide == (2 * wide).round() if precise is None else wide == precise
        inexact = torch.isfinite(wide) & ~exact
        error = ASSUMED_ERROR
        if precise is not None and inexact.any():
            measured = float(((wide - precise).abs() / scale)[inexact].max())
            error = max(measured, EPSILON) if measured <= LARGEST_ERROR else error
        own_precision = str(values.dtype).replace("torch.", "")
        factor = max(NOISE_FACTORS.get(name, 0) for name in ("float32", self._precision, own_precision))
        return torch.where(inexact, factor * error * scale, torch.zeros_like(wide))

    def _reordered(
        self, way: str, noises: list[torch.Tensor], lengths: range, turns: list[int]
    ) -> list[tuple[str, Arrays]]:
        answers = [self._decided_otherwise(noises, lengths=lengths, turn=turn) for turn in turns]
        return [(way, one) for one in answers if any(not are_same(one, other) for other in answers)]

    def _decided_otherwise(
        self, noises: list[torch.Tensor], shift: int = 0, lengths: range | None = None, turn: int = 0
    ) -> Arrays:
        remaining = list(noises)

        def decide(name: str, op: Any, args: Any, keywords: dict[str, Any]) -> Any:
            if not ops.can_tie(name, op, args, keywords):
                return op(*args, **keywords)
            noise = remaining.pop(0) if remaining else None
            if noise is None or noise.shape != args[0].shape:  # an earlier tie has changed the model's course
                return op(*args, **keywords)
            if name in ops.ROUNDINGS:
                return ops.rounded(op, args, keywords, shift * noise)
            return ops.selected(name, op, args, keywords, noise, lengths, turn) if lengths else op(*args, **keywords)

        with intercepting(ops.NAMES, decide):
            return self._answer(self._sample)

    def _requantized(self) -> Arrays:
        """The answer with inputs moved by half a step, so that every layer rounds afresh as other kernels would."""
        if any(tensor.is_floating_point() for tensor in self._sample):
            return self._answer([_dithered(t) if t.is_floating_point() else t for t in self._sample])
        with _dithered_weights(self._model):  # such as the embeddings, which stand in for the inputs
            return self._answer(self._sample)


def _dithered(tensor: torch.Tensor) -> torch.Tensor:
    step = (tensor.max() - tensor.min()) / QUANTIZATION_LEVELS if tensor.numel() else 0
    return tensor + step * (torch.rand_like(tensor) - 0.5)


@contextlib.contextmanager
def _dithered_weights(model: FlatModel) -> Iterator[None]:
    kept = [(weight, weight.data) for weight in model.parameters() if weight.is_floating_point()]
    for weight, values in kept:
        weight.data = _dithered(values)
    try:
        yield
    finally:
        for weight, values in kept:
            weight.data = values
