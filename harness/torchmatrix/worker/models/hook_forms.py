"""Refuses what has a hook's name and no other use, but cannot be called as that hook."""

from __future__ import annotations

import inspect
from types import ModuleType

import torch

from .. import protocol
from ..protocol.requests import HOOKS, ModelToLoad
from ..protocol.stages import BadModelFile
from .inputs import accepts


def check_hook_forms(module: ModuleType | None, wanted: ModelToLoad) -> None:
    unwanted = ("dataset", "metric") if protocol.DATA_SET in wanted.skipped_steps else ()
    for name in wanted.source.meant_as_hooks:
        value, parameters = getattr(module, name, None), HOOKS[name]
        if value is None or isinstance(value, ModuleType) or name in unwanted:
            continue
        if not callable(value) or isinstance(value, (type, torch.nn.Module)):
            cause = f"`{name}` is a {'class' if isinstance(value, type) else type(value).__name__}"
        elif name == "setup" and not accepts(value):  # such as setup(rank, world_size) in a training script
            continue
        elif not accepts(value, *parameters):
            cause = f"{name}() takes {inspect.signature(value)}"
        else:
            continue
        raise BadModelFile(
            f"{cause}, so it would not be used. Write it as `def {name}({', '.join(parameters)})`. "
            f"If it is not meant for torchmatrix, call it `_{name}`."
        )
