"""Stands between a model and those of torch's ops whose result can jump when a value moves by a rounding error."""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Callable, Collection, ContextManager, Iterator

import torch

from ...backends.interface import release

# It gets the op's plain name, the op, and the op's own arguments.
Handler = Callable[..., Any]
FIRST_WITH_DISPATCH_MODES = (1, 13)


def intercepting(names: Collection[str], handler: Handler) -> ContextManager[Any]:
    """Routes the named ops through `handler`. Only a dispatch mode, from torch 1.13, also sees into TorchScript."""
    if release(torch) < FIRST_WITH_DISPATCH_MODES:
        return _patched(names, handler)
    from torch.utils._python_dispatch import TorchDispatchMode

    class Mode(TorchDispatchMode):
        def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
            name, keywords = op.overloadpacket.__name__.strip("_"), kwargs or {}
            return handler(name, op, args, keywords) if name in names else op(*args, **keywords)

    mode: ContextManager[Any] = Mode()
    return mode


@contextlib.contextmanager
def _patched(names: Collection[str], handler: Handler) -> Iterator[None]:
    handling: list[str] = []

    def patch(name: str, op: Any) -> Any:
        def call(*args: Any, **keywords: Any) -> Any:
            if handling:  # the handler uses these ops too
                return op(*args, **keywords)
            handling.append(name)
            try:
                return handler(name, op, args, keywords)
            finally:
                handling.pop()

        return call

    with contextlib.ExitStack() as stack:
        for owner in (torch, torch.Tensor):
            for name in names:
                for spelling in (name, f"{name}_", f"__{name}__"):
                    op = getattr(owner, spelling, None)
                    if callable(op) and spelling != "__int__":
                        stack.callback(functools.partial(setattr, owner, spelling, op))
                        setattr(owner, spelling, patch(name, op))
        yield
