"""Carries weights, inputs and eager outputs from one environment to another, since a seed does not."""

from __future__ import annotations

import shutil
from pathlib import Path

import torch

from .. import protocol
from ..models.loading import LoadedModel
from ..models.saved import unrestricted
from ..protocol.messages import ReferenceFacts, decode, encode
from .submodules import module_of

_FACTS = "reference.json"
_ARRAYS = (protocol.EAGER, protocol.EAGER_AGAIN, protocol.EAGER_FLOAT64, protocol.EAGER_ON_NAN)


def keep_weights_and_inputs(model: LoadedModel, kept: Path) -> None:
    kept.mkdir(parents=True, exist_ok=True)
    torch.save({"weights": module_of(model).state_dict(), "samples": model.samples}, str(kept / protocol.RECORDED))


def restore(model: LoadedModel, kept: Path) -> None:
    recorded = torch.load(str(kept / protocol.RECORDED), **unrestricted())
    module = module_of(model)
    for tensor in (*module.parameters(), *module.buffers()):
        if tensor.layout == torch.strided and 0 in tensor.stride():  # torch copies nothing into an expanded tensor
            tensor.data = tensor.data.contiguous()
    module.load_state_dict(recorded["weights"])
    model.samples = recorded["samples"]


def keep_reference(folder: Path, facts: ReferenceFacts, kept: Path) -> None:
    for name in _ARRAYS:
        shutil.copyfile(folder / name, kept / name)
    (kept / _FACTS).write_text(encode(facts), encoding="utf-8")


def take_reference(kept: Path, folder: Path) -> ReferenceFacts:
    for name in _ARRAYS:
        shutil.copyfile(kept / name, folder / name)
    facts: ReferenceFacts = decode((kept / _FACTS).read_text(encoding="utf-8"))
    return facts
