"""Reads pickles without running what they name. The host imports this module too."""

from __future__ import annotations

import collections
import pickle
import re
from collections.abc import Mapping
from typing import Any, Iterator

# All that a file of plain tensors names. None of these imports or calls anything else.
_HARMLESS = re.compile(
    r"collections\.OrderedDict"
    r"|torch\._utils\._rebuild_(tensor(_v\d)?|parameter(_with_state)?|qtensor|sparse_tensor)"
    r"|torch\.serialization\._get_layout|torch\.storage\.UntypedStorage"
    r"|torch\.(\w+Storage|Size|device|per_(tensor|channel)_(affine|symmetric)|bool|(b?float|q?u?int|complex)\d\w*)"
)
MODULE_PARTS = ("_parameters", "_buffers", "_modules")


def is_harmless(name: str) -> bool:
    return _HARMLESS.fullmatch(name) is not None


class Inert:
    """Stands in for any class or function, and only remembers what it was given."""

    origin = ""
    arguments: tuple[Any, ...]
    state: Any
    entries: dict[Any, Any]

    def __new__(cls, *arguments: Any, **_keywords: Any) -> Inert:
        self = super().__new__(cls)
        self.arguments, self.state, self.entries = arguments, None, {}
        return self

    def __call__(self, *arguments: Any, **_keywords: Any) -> Inert:
        return Inert(*arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def append(self, value: Any) -> None:
        self.entries[len(self.entries)] = value


def stand_in(module: str, name: str) -> Any:
    if (module, name) == ("collections", "OrderedDict"):
        return collections.OrderedDict
    return type("Inert", (Inert,), {"origin": f"{module}.{name}"})


def is_module(value: Any) -> bool:
    return isinstance(value, Inert) and isinstance(value.state, dict) and "_modules" in value.state


def children(value: Any) -> Iterator[tuple[str, Any]]:
    """The items of a dict of any class, or what a module's state_dict would be made of."""
    if is_module(value):
        skipped = value.state.get("_non_persistent_buffers_set")
        left_out = skipped.arguments[0] if isinstance(skipped, Inert) and skipped.arguments else ()
        items = [item for part in MODULE_PARTS for item in value.state.get(part, {}).items() if item[0] not in left_out]
    else:
        holder = value.entries if isinstance(value, Inert) else value
        items = list(holder.items()) if isinstance(holder, Mapping) else []
    return ((str(key), item) for key, item in items)


class Unpickler(pickle.Unpickler):
    """With `load`, this makes the module a `pickle_module` for torch.load that builds only tensors."""

    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(module, name) if is_harmless(f"{module}.{name}") else stand_in(module, name)


def load(file: Any, **options: Any) -> Any:
    return Unpickler(file, **options).load()
