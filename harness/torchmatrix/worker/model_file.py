"""Loads a model file: its module, its inputs under several seeds, and its hooks."""

from __future__ import annotations

import importlib.util
import random
import sys
import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch

from .nesting import FlatModel, map_tensors, tensors_in
from .reads import is_local
from .stages import BadModelFile

SAMPLES = 4  # the export example and three others


@dataclass
class LoadedModel:
    module: FlatModel
    samples: list[list[torch.Tensor]]
    convert_options: dict[str, Any]


def load_model(path: Path, backend_name: str) -> LoadedModel:
    try:
        return _load(path, backend_name)
    except ModuleNotFoundError as error:
        importer = traceback.extract_tb(error.__traceback__)[-1].filename
        if error.name and "." not in error.name and is_local(importer):
            raise BadModelFile(
                f"{Path(importer).name} imports {error.name}, which is not installed. Name its package in a "
                f"PEP 723 header at the top of {path.name}:\n"
                '# /// script\n# dependencies = ["PACKAGE"]\n# ///'
            ) from None
        raise


def _load(path: Path, backend_name: str) -> LoadedModel:
    _seed(0)
    source = _import(path)
    if hasattr(source, "setup"):
        source.setup(backend_name)
    _seed(0)
    model = source.build()
    if not isinstance(model, torch.nn.Module):
        raise BadModelFile(f"build() returned {type(model).__name__}. Return a torch.nn.Module.")
    samples = [_sample(source, seed) for seed in range(1, SAMPLES + 1)]
    layouts = [repr(map_tensors(lambda tensor: (tensor.dtype, list(tensor.shape)), s)) for s in samples]
    for layout in layouts:
        if layout != layouts[0]:
            raise BadModelFile(
                f"inputs() returned {layouts[0]} and then {layout}. Only the tensors' values may differ between calls."
            )
    options = source.convert_options(backend_name) if hasattr(source, "convert_options") else None
    if not isinstance(options or {}, dict):
        raise BadModelFile(f"convert_options() returned {type(options).__name__}. Return a dict or None.")
    return LoadedModel(FlatModel(model, samples[0]).eval(), [tensors_in(s) for s in samples], options or {})


def _import(path: Path) -> ModuleType:
    sys.path.insert(0, str(path.parent))
    # Not under its stem, which may also be the name of a package that it imports.
    spec = importlib.util.spec_from_file_location("torchmatrix_model", path)
    assert spec is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # From source: cached bytecode misses an edit of equal length made within a second.
    exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), module.__dict__)
    return module


def _sample(source: ModuleType, seed: int) -> Any:
    _seed(seed)
    sample = source.inputs()
    if isinstance(sample, torch.Tensor):
        sample = (sample,)
    if not isinstance(sample, (tuple, list, Mapping)) or not tensors_in(sample):
        raise BadModelFile(
            f"inputs() returned a {type(sample).__name__} with no tensor in it. "
            "Return a tuple of arguments or a dict of keyword arguments, such as (torch.randn(1, 8),)."
        )
    return map_tensors(lambda tensor: tensor.detach().clone(), sample)


def _seed(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
