"""A submodule as a model of its own, and a model that also returns what its layers give."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from typing import Any, Callable, Iterator, NamedTuple

import torch

from ..models.layouts import laid_out_like
from ..models.loading import LoadedModel
from ..models.nesting import Arguments, FlatModel, map_leaves, map_tensors, named_outputs, tensors_in
from ..models.state import state_kept
from ..protocol.stages import BadModelFile, Unavailable

DEEPEST_OBJECT = 4
# Converters' keywords that describe the whole model's inputs and outputs.
_ABOUT_INPUTS = ("inputs", "input", "input_names", "example_input", "dynamic_axes", "dynamic_shapes")
_ABOUT_OUTPUTS = ("outputs", "output", "output_names", "classifier_config")
_tapped: dict[
    str, list[torch.Tensor]
] = {}  # not on the module: exporters object to that, and copies would not share it


class Disassembled(NamedTuple):
    """An object that holds tensors, taken apart so that they can be the part's inputs."""

    kind: type
    fields: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Repeated:
    """Stands for an earlier input. Attention, for one, takes another path when `query is key`."""

    index: int


class Reassembling(torch.nn.Module):
    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, *positional: Any, **keywords: Any) -> Any:
        tensors = tensors_in((positional, keywords))
        whole = map_tensors(lambda repeated: tensors[repeated.index], (positional, keywords), Repeated)
        return self.module(*_rebuilt(whole[0]), **_rebuilt(whole[1]))


def module_of(model: LoadedModel) -> torch.nn.Module:
    inner = model.module.model
    return inner.module if isinstance(inner, Reassembling) else inner


@contextlib.contextmanager
def intercepted(module: torch.nn.Module, around: Callable[..., Any]) -> Iterator[None]:
    """Calls `around` with forward() and its arguments. Hooks see no keywords before torch 2, and no direct calls."""
    own = vars(module).get("forward")
    vars(module)["forward"] = functools.partial(around, module.forward)
    try:
        yield
    finally:
        del vars(module)["forward"]
        if own:
            vars(module)["forward"] = own


def isolate_submodule(model: LoadedModel, name: str) -> LoadedModel:
    part = dict(module_of(model).named_modules()).get(name)
    if part is None:
        raise Unavailable(f"The model has no `{name}` here.")
    with state_kept(model.module):
        first, *others = [_first_call(model, part, sample) for sample in model.usual_samples]
        resized = [tensors_in(_first_call(model, part, sample)) for sample in model.resized_samples]
    if first is None or not tensors_in(first):
        raise Unavailable(f"`{name}` is not called with any tensor.")
    calls = [call for call in (first, *others) if call and layout(call) == layout(first)]
    example = tensors_in(first)
    alone = dataclasses.replace(
        model,
        module=FlatModel(Reassembling(part) if _holds(first, Disassembled, Repeated) else part, first).eval(),
        samples=[laid_out_like(tensors_in(call), example) for call in calls],
        convert_options=_without(model.convert_options, *_ABOUT_INPUTS, *_ABOUT_OUTPUTS),
        dynamic=_varying_axes(example, resized[0] if resized else []),
        sizes=[],
        dataset=None,
        next_inputs=None,
    )
    for sample in resized:
        if any(alone.dynamic) and _differs_only_along(alone.dynamic, example, sample):
            alone.add_size(sample)
    return alone


def as_control(model: LoadedModel) -> LoadedModel:
    """A model that every back end takes. What it fails at too has nothing to do with the user's layers."""
    samples = [[torch.randn(2, 4)] for _ in model.usual_samples]
    module = FlatModel(torch.nn.Linear(4, 4), Arguments(tuple(samples[0]), {})).eval()
    options = _without(model.convert_options, *_ABOUT_INPUTS, *_ABOUT_OUTPUTS)
    return dataclasses.replace(
        model,
        module=module,
        program=None,
        samples=samples,
        convert_options=options,
        dynamic=[{}],
        sizes=[],
        dataset=None,
        next_inputs=None,
    )


def layout(arguments: Any) -> str:
    identities = [id(tensor) for tensor in tensors_in(arguments)]
    return repr(map_tensors(lambda t: (t.dtype, list(t.shape), identities.index(id(t))), arguments))


def with_taps(model: LoadedModel, layers: list[str]) -> LoadedModel:
    modules = dict(module_of(model).named_modules())
    for name in layers:
        modules[name].register_forward_hook(functools.partial(_tap, name))
    module = FlatModel(_Tapped(model.module), Arguments(tuple(model.samples[0]), {})).eval()
    options = _without(model.convert_options, *_ABOUT_OUTPUTS)
    return dataclasses.replace(model, module=module, convert_options=options, metric=None, next_inputs=None)


class _Tapped(torch.nn.Module):
    def __init__(self, flat: FlatModel) -> None:
        super().__init__()
        self.flat = flat

    def forward(self, *tensors: torch.Tensor) -> dict[str, Any]:
        _tapped.clear()
        outputs = {"": self.flat(*tensors), **_tapped}
        _tapped.clear()
        return outputs


def _tap(name: str, _module: Any, _inputs: Any, output: Any) -> None:
    with contextlib.suppress(BadModelFile):  # it gives no tensor
        # Copies, since the next layer may work in place.
        _tapped.setdefault(name, [tensor.clone() for _, tensor in named_outputs(output)])


class _Reached(BaseException):
    """Ends the forward pass, past any `except Exception` in the model."""


def _first_call(model: LoadedModel, part: torch.nn.Module, sample: list[torch.Tensor]) -> Arguments | None:
    calls = []

    def capture(*arguments: Any, **keywords: Any) -> None:
        calls.append(_disassembled(Arguments(arguments[1:], keywords), DEEPEST_OBJECT, {}))
        raise _Reached

    with intercepted(part, capture), torch.no_grad(), contextlib.suppress(_Reached):
        model.module(*[tensor.clone() for tensor in sample])
    return calls[0] if calls else None


def _disassembled(value: Any, depth: int, index_by_id: dict[int, int]) -> Any:
    def take(item: Any) -> Any:
        if isinstance(item, torch.Tensor):
            if id(item) in index_by_id:
                return Repeated(index_by_id[id(item)])
            index_by_id[id(item)] = len(index_by_id)
            return item.detach().clone()
        if depth and hasattr(item, "__dict__") and not callable(item):
            fields = _disassembled(vars(item), depth - 1, index_by_id)
            return Disassembled(type(item), fields) if _holds(fields, torch.Tensor, Repeated) else item
        return item

    return map_leaves(take, value)


def _holds(value: Any, *kinds: type) -> bool:
    found: list[Any] = []
    for kind in kinds:
        map_tensors(found.append, value, kind)
    return bool(found)


def _rebuilt(value: Any) -> Any:
    def build(taken: Disassembled) -> Any:
        instance: Any = object.__new__(taken.kind)
        vars(instance).update(_rebuilt(taken.fields))
        return instance

    return map_tensors(build, value, Disassembled)


def _varying_axes(example: list[torch.Tensor], larger: list[torch.Tensor]) -> list[dict[int, str]]:
    if [tensor.dim() for tensor in example] != [tensor.dim() for tensor in larger]:
        return [{} for _ in example]
    return [
        {axis: f"size_{low}_to_{high}" for axis, (low, high) in enumerate(zip(small.shape, large.shape)) if low < high}
        for small, large in zip(example, larger)
    ]


def _differs_only_along(axes: list[dict[int, str]], example: list[torch.Tensor], other: list[torch.Tensor]) -> bool:
    def fixed(sample: list[torch.Tensor]) -> list[list[int | None]]:
        return [[None if axis in named else n for axis, n in enumerate(t.shape)] for t, named in zip(sample, axes)]

    return len(other) == len(example) and fixed(other) == fixed(example)


def _without(options: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in options.items() if key not in keys}
