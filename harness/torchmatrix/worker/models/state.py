"""What a model remembers from one call to the next, and how to put it back."""

from __future__ import annotations

import collections
import contextlib
import types
from typing import Any, Iterator

import torch

DEEPEST_OBJECT = 4  # below a module, as in a cache object that holds lists of tensors


class Snapshot:
    """A copy of a model's state. It restores in place, since a trace or a compiled module shares the buffers."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._tensors: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._containers: list[tuple[Any, list[Any]]] = []
        self._seen: set[int] = set()
        for module in model.modules():
            self._keep(vars(module), DEEPEST_OBJECT)
        for buffer in model.buffers():  # TorchScript keeps them out of Python's sight
            self._keep(buffer, DEEPEST_OBJECT)

    def has_changed(self) -> bool:
        return bool(self._changed_tensors() or self._changed_containers())

    def restore(self) -> None:
        for tensor, copy in self._changed_tensors():
            tensor.data = copy.clone()
        for container, items in self._changed_containers():
            container.clear()
            if isinstance(container, dict):
                container.update(zip(items[::2], items[1::2]))
            else:
                container.extend(items)

    def _changed_tensors(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
        return [(tensor, copy) for tensor, copy in self._tensors if not is_same(tensor, copy)]

    def _changed_containers(self) -> list[tuple[Any, list[Any]]]:
        return [(one, items) for one, items in self._containers if list(map(id, _items(one))) != list(map(id, items))]

    def _keep(self, value: Any, depth: int) -> None:
        if id(value) in self._seen or depth < 0 or callable(value) or isinstance(value, types.ModuleType):
            return
        self._seen.add(id(value))
        inner: list[Any] = []
        if isinstance(value, torch.Tensor):
            if type(value) is torch.Tensor and value.layout == torch.strided and value.device.type != "meta":
                self._tensors.append((value, value.detach().clone()))
        elif isinstance(value, dict):
            self._containers.append((value, _items(value)))
            inner = [item for key, item in value.items() if "_hooks" not in str(key)]  # lazy layers drop their own
        elif isinstance(value, (list, collections.deque)):
            self._containers.append((value, _items(value)))
            inner = list(value)
        elif isinstance(value, tuple):
            inner = list(value)
        elif hasattr(value, "__dict__"):
            inner = [vars(value)]
        for item in inner:
            self._keep(item, depth - 1)


@contextlib.contextmanager
def state_kept(model: torch.nn.Module) -> Iterator[None]:
    """Restores the model's state after the block, for calls of our own that it must not remember."""
    snapshot = Snapshot(model)
    try:
        yield
    finally:
        snapshot.restore()


def is_same(one: torch.Tensor, other: torch.Tensor) -> bool:
    """Whether two tensors are exactly equal, with NaN equal to itself."""
    if one.shape != other.shape or one.dtype != other.dtype:
        return False
    return bool(torch.equal(one, other) or ((one == other) | ((one != one) & (other != other))).all())


def _items(container: Any) -> list[Any]:
    return [part for pair in container.items() for part in pair] if isinstance(container, dict) else list(container)
