"""Puts saved weights into the module that a factory built."""

from __future__ import annotations

import collections
import json
import sys
from pathlib import Path
from typing import Any, Dict

import numpy as np
import torch

from .. import pickles
from ..protocol.requests import ModelSource
from ..protocol.stages import BadModelFile
from .saved import unrestricted

State = Dict[str, Any]
DEEPEST_KEY = 64
_SAFETENSORS_DTYPES = {
    "F64": "float64",
    "F32": "float32",
    "F16": "float16",
    "BF16": "uint16",
    "BOOL": "bool",
    "I64": "int64",
    "I32": "int32",
    "I16": "int16",
    "I8": "int8",
    "U8": "uint8",
}


def load_weights(model: torch.nn.Module, source: ModelSource) -> None:
    assert source.weights
    path = Path(source.weights)
    stored = _read_safetensors(path) if source.weights_format == "safetensors" else _read_checkpoint(path)
    own = model.state_dict()
    prefix = _best_prefix(stored, own, source.weights_key, path.name)
    within = {name[len(prefix) :]: value for name, value in stored.items() if name.startswith(prefix)}
    # Quantised layers and get_extra_state() keep other things than tensors.
    extras = tuple(f"{name}." for name, value in own.items() if not torch.is_tensor(value))
    state: Any = collections.OrderedDict(
        (name, value)
        for name, value in within.items()
        if name in own or (torch.is_tensor(value) and not name.startswith(extras))
    )
    for name in (name for name, value in state.items() if isinstance(value, pickles.Inert)):
        raise BadModelFile(f"{path.name} holds {name} as a pickled object. Load the file yourself, in build().")
    _fill_in_ties(state, own)
    state._metadata = {**getattr(own, "_metadata", {}), **_layer_versions(stored, prefix)}
    print(f"[torchmatrix] {len(state)} weights from {path.name}" + (f", under {prefix[:-1]}" if prefix else ""))
    model.load_state_dict(state)


def _fill_in_ties(state: State, own: State) -> None:
    """Adds the other names of tied weights, of which savers keep only one."""
    real = {name: value for name, value in own.items() if type(value) is torch.Tensor and not value.is_sparse}
    addresses = {name: tensor.data_ptr() for name, tensor in real.items() if tensor.numel()}
    by_address = {address: state[name] for name, address in addresses.items() if name in state}
    for name, address in addresses.items():
        if address in by_address:
            state.setdefault(name, by_address[address])


def _layer_versions(stored: State, prefix: str) -> State:
    """Each layer's saved version, by which it reads weights in an older format."""
    versions = {}
    for name, holder in stored.items():
        for layer, facts in getattr(holder, "_metadata", {}).items():
            path = "".join(f"{part}." for part in (name, layer) if part)
            if path.startswith(prefix):
                versions[path[len(prefix) : -1]] = facts
    return versions


def _read_checkpoint(path: Path) -> State:
    """Reads a checkpoint's tensors. Anything else in it, such as a trainer's settings, is not imported or run."""
    loaded = torch.load(str(path), map_location="cpu", pickle_module=sys.modules[pickles.__name__], **unrestricted())
    return {"": loaded, **_flattened(loaded, "", DEEPEST_KEY)}


def _flattened(value: Any, prefix: str, depth: int) -> State:
    found: State = {}
    for key, item in pickles.children(value) if depth else ():
        found[prefix + key] = item
        found.update(_flattened(item, f"{prefix}{key}.", depth - 1))
    return found


def _read_safetensors(path: Path) -> State:
    """Reads a safetensors file without that package, which is younger than many of the releases under test."""
    state = {}
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(length))
        header.pop("__metadata__", None)
        for name, entry in header.items():
            if entry["dtype"] not in _SAFETENSORS_DTYPES:
                raise BadModelFile(f"{path.name} holds {name} as {entry['dtype']}. Load it yourself, in build().")
            start, end = entry["data_offsets"]
            file.seek(8 + length + start)
            values = np.fromfile(file, np.uint8, end - start).view(_SAFETENSORS_DTYPES[entry["dtype"]])
            if entry["dtype"] == "BF16":  # the upper half of a float32
                values = (values.astype(np.uint32) << 16).view(np.float32)
            state[name] = torch.from_numpy(values).reshape(entry["shape"])
    return state


def _best_prefix(stored: State, own: State, key: str | None, file: str) -> str:
    """Where the model's names begin: under a checkpoint's key, DataParallel's `module.`, or both."""
    within = f"{key}." if key else ""
    matches: collections.Counter[str] = collections.Counter()
    for name in stored:
        starts = [0, *(index + 1 for index, character in enumerate(name) if character == ".")]
        matches.update(name[:start] for start in starts if name[start:] in own and name[:start].startswith(within))
    if not matches:
        held = [name for name, value in stored.items() if torch.is_tensor(value)]
        raise BadModelFile(
            f"{file} has none of this model's weights{f' under `{key}`' if key else ''}. "
            f"It holds {', '.join(held[:3])}, and the model has {', '.join(list(own)[:3]) or 'none'}. "
            "Check that the factory builds the network that was saved."
        )
    best = [prefix for prefix, count in matches.items() if count == max(matches.values())]
    if len(best) > 1:
        keys = " and ".join(f"`{prefix[:-1]}`" for prefix in best)
        raise BadModelFile(f"{file} holds this model more than once, under {keys}. Choose with --weights-key.")
    return best[0]
