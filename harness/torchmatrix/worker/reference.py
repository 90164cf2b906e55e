"""What eager torch answers, and what the host needs to know how exact that answer is."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

import torch

from .backends.interface import Arrays
from .backends.torch_runtime import to_array
from .models.loading import LoadedModel
from .models.nesting import FlatModel
from .stages import Unavailable, describe

# Where detectors keep the score below which they drop a box, and the most boxes that they return.
_THRESHOLD_ATTRIBUTES = ("score_thresh", "score_threshold", "conf_thres", "conf_threshold")
_CAP_ATTRIBUTES = ("detections_per_img", "max_det", "max_detections")


@dataclass
class Reference:
    outputs: list[Arrays]
    again: Arrays
    facts: dict[str, Any]


def compute_reference(model: LoadedModel) -> Reference:
    example, *others = usual = model.samples[:-1] if model.second_size else model.samples
    named = [_call(model.module, sample) for sample in usual]
    if model.second_size:
        named.append(_at_second_size(model))
    again = _call(model.module, example)
    boundary = example + [tensor for _, tensor in named[0]]
    facts = {
        "names": [[name for name, _ in outputs] for outputs in named],
        "dtypes": _dtypes([*boundary, *model.module.parameters()]),
        "boundary_dtypes": _dtypes(boundary),
        "second_size": model.second_size,
        "inputs_vary": any(not torch.equal(a, b) for other in others for a, b in zip(example, other)),
        "score_thresholds": _settings(model.module, _THRESHOLD_ATTRIBUTES),
        "detection_caps": _settings(model.module, _CAP_ATTRIBUTES),
    }
    return Reference([_arrays(outputs) for outputs in named], _arrays(again), facts)


def _at_second_size(model: LoadedModel) -> list[tuple[str, torch.Tensor]]:
    try:
        return _call(model.module, model.samples[-1])
    except Exception as error:
        raise Unavailable(
            f"The model itself does not take the second size, {model.second_size}, so `dynamic` cannot be checked. "
            f"Name other dimensions, or give a smaller example.\n{describe(error)}"
        ) from None


def _call(module: FlatModel, sample: list[torch.Tensor]) -> list[tuple[str, torch.Tensor]]:
    # Copies, since a model may write to its inputs or reuse an output buffer.
    with torch.no_grad():
        return [(name, tensor.clone()) for name, tensor in module.named(*[t.clone() for t in sample])]


def _arrays(outputs: list[tuple[str, torch.Tensor]]) -> Arrays:
    return [to_array(tensor) for _, tensor in outputs]


def _dtypes(tensors: list[torch.Tensor]) -> list[str]:
    return sorted({str(tensor.dtype).replace("torch.", "") for tensor in tensors})


def in_float64(model: LoadedModel) -> list[Arrays]:
    """Empty if the model does not run in float64, which is no fault."""
    try:
        double = copy.deepcopy(model.module).double()
        return [
            _arrays(_call(double, [t.double() if t.is_floating_point() else t for t in sample]))
            for sample in model.samples
        ]
    except Exception as error:
        print(f"[torchmatrix] the model does not run in float64: {describe(error)}")
        return []


def _settings(model: FlatModel, names: tuple[str, ...]) -> list[float]:
    values = [vars(module).get(name) for module in model.modules() for name in names]
    return sorted({value for value in values if isinstance(value, (int, float))})
