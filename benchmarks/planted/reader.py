"""A text model with named inputs and outputs, and the ways in which a hand-written export of it goes wrong."""

from __future__ import annotations

from pathlib import Path
from typing import Iterator

import torch
from torch import nn

WORDS, WIDTH, TOPICS, BATCH, LENGTH = 50, 32, 6, 4, 12
INPUTS = ("input_ids", "attention_mask", "token_type_ids")
OUTPUTS = ("topics", "start_logits", "end_logits", "states", "loudest", "padded")
BY_TOKEN = (*INPUTS, "start_logits", "end_logits", "states")


class Reader(nn.Module):
    def __init__(self, seed: int = 0) -> None:
        super().__init__()
        torch.manual_seed(seed)
        self.words, self.types = nn.Embedding(WORDS, WIDTH), nn.Embedding(2, WIDTH)
        self.mix, self.span, self.topic = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 2), nn.Linear(WIDTH, TOPICS)

    def forward(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor, token_type_ids: torch.Tensor, fault: str = ""
    ) -> dict[str, torch.Tensor]:
        mask = attention_mask[..., None].float()
        if fault == "ignored-mask":
            mask = 1 + 0 * mask
        if fault == "dropped-input":
            token_type_ids = torch.zeros_like(input_ids)
        tokens = self.words(input_ids) + self.types(token_type_ids) * token_type_ids[..., None]
        pooled = (tokens * mask).sum(1) / (LENGTH if fault == "frozen-length" else mask.sum(1))
        states = self.mix(tokens + 4 * pooled[:, None]).tanh()
        start, end = self.span(states).unbind(-1)
        topics = 6 * self.topic(pooled)
        saturated = (100 * pooled).clamp(max=1)  # about half of them tie
        return {
            "topics": topics if fault == "lost-softmax" else topics.softmax(1),
            "start_logits": start,
            "end_logits": end,
            "states": states,
            "loudest": saturated.argmin(1) if fault == "lowest-in-a-tie" else saturated.argmax(1),
            "padded": torch.cat([pooled, torch.zeros_like(pooled)], 1),
        }


class Shipped(nn.Module):
    def __init__(self, reader: Reader, fault: str) -> None:
        super().__init__()
        self.reader, self.fault = Reader(seed=1) if fault == "other-weights" else reader, fault

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        outputs = self.reader(*inputs, fault=self.fault)
        states, start = outputs["states"], outputs["start_logits"]
        place = torch.ones_like(inputs[0]).cumsum(1)
        rows, length = torch.ones_like(inputs[0]).sum(0).max(), place.max()
        changes = {
            "gain": {"states": 1.25 * states},
            "offset": {"states": states + 0.15},
            "empty-row": {"states": states * (place != 2)[..., None]},
            "halved-logits": {"start_logits": start / 2},
            "huge-for-zero": {"padded": outputs["padded"] + 1e4 * (outputs["padded"] == 0)},
            "swapped-names": {"start_logits": outputs["end_logits"], "end_logits": start},
            "float-for-integer": {"loudest": outputs["loudest"].float()},
            "squeezed-batch": {"topics": outputs["topics"].squeeze()},
            "wrong-for-one": {"states": torch.where(rows == 1, -states, states)},
            "wrong-at-the-top": {"states": torch.where(length > 40, -states, states)},
        }
        return tuple({**outputs, **changes.get(self.fault, {})}.values())


def inputs() -> dict[str, torch.Tensor]:
    words = torch.randint(WORDS, (BATCH, LENGTH))
    return dict(zip(INPUTS, (words, torch.ones_like(words), torch.zeros_like(words))))


def labelled_inputs() -> Iterator[tuple[dict[str, torch.Tensor], torch.Tensor]]:
    reader = Reader()
    for _ in range(100):
        sample = inputs()
        yield sample, reader(**sample)["topics"].argmax(1)


def export(reader: Reader, example: dict[str, torch.Tensor], folder: Path, fault: str, precision: str) -> Path:
    import onnx
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.float16 import convert_float_to_float16

    path = folder / "reader.onnx"
    axes = {name: {0: "batch", 1: "length"} if name in BY_TOKEN else {0: "batch"} for name in (*INPUTS, *OUTPUTS)}
    names = {"input_names": INPUTS, "output_names": OUTPUTS, "dynamic_axes": axes}
    torch.onnx.export(Shipped(reader, fault).eval(), tuple(example.values()), path, dynamo=False, **names)
    if precision == "float16":
        onnx.save(convert_float_to_float16(onnx.load(str(path)), keep_io_types=True), str(path))
    if precision == "int8":
        quantize_dynamic(path, path, op_types_to_quantize=["MatMul"])
    return path
