"""One eager pass, to learn which layers a model calls, from which lines, and whose code runs."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import sys
import traceback
from types import FrameType
from typing import Any, Callable, Iterator

import torch

from ..findings.collecting import first_in_model, in_model, short_path
from ..models.loading import LoadedModel
from ..protocol.messages import Layer
from .submodules import intercepted, layout, module_of


@contextlib.contextmanager
def files_run(notice: Callable[[str], None]) -> Iterator[None]:
    """Names the file of each function that is called, unless it is Python's, torch's or ours."""

    @functools.lru_cache(maxsize=None)
    def named(file: str) -> str:
        return short_path(file) if in_model(file) else ""

    def on_event(frame: FrameType, event: str, _: Any) -> None:
        if event == "call" and named(frame.f_code.co_filename):
            notice(named(frame.f_code.co_filename))

    sys.setprofile(on_event)
    try:
        yield
    finally:
        sys.setprofile(None)


def survey(model: LoadedModel, send: Callable[..., None]) -> None:
    """Runs the model once, and sends its layers and the files whose code runs.

    A layer is a submodule that the model itself calls, however deep the containers that hold it.
    """
    layers: dict[str, Layer] = {}
    files: set[str] = set()
    running: list[str] = []

    def enter(_name: str, _module: torch.nn.Module, _forward: Any, *positional: Any, **keywords: Any) -> Any:
        if not running and _name not in layers:
            frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(sys._getframe())]
            form = hashlib.sha256(f"{_module!r} {layout((positional, keywords))}".encode()).hexdigest()[:12]
            layers[_name] = Layer(_name, type(_module).__name__, first_in_model(frames), form, files=[])
            send(layers=list(layers.values()))  # now, since it may never return
        running.append(_name)
        try:
            return _forward(*positional, **keywords)
        finally:
            running.pop()

    def notice(file: str) -> None:
        files.add(file)
        if running and running[0] in layers and file not in layers[running[0]].files:
            layers[running[0]].files.append(file)

    with contextlib.ExitStack() as stack:
        if model.form == "module":
            for name, module in list(module_of(model).named_modules())[1:]:
                if not isinstance(module, torch.jit.ScriptModule):
                    stack.enter_context(intercepted(module, functools.partial(enter, name, module)))
        stack.enter_context(torch.no_grad())
        stack.enter_context(contextlib.suppress(Exception))  # the reference meets it again, and reports it
        stack.enter_context(files_run(notice))
        model.module(*[tensor.clone() for tensor in model.samples[0]])
    send(layers=list(layers.values()), files=sorted(files))
