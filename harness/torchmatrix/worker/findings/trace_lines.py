"""Source lines for a traced graph, where torch's own are wrong."""

from __future__ import annotations

import re
import sys
from types import FrameType
from typing import Any, Callable

import torch

from .collecting import in_model

# It takes Python 3.10's instruction index for a byte offset, and so names a line halfway to the right one.
TORCH_MISCOUNTS = sys.version_info[:2] == (3, 10) and str(torch.__version__).startswith(("1.", "2.0."))


def trace_with_lines(model: Any, example: tuple[Any, ...]) -> tuple[Any, Callable[[Any], str]]:
    """A graph of its own, in which each line of the model opened a scope; and how to get a node's line from it."""
    lines: list[str] = []
    scoped: set[FrameType] = set()

    def follow(frame: FrameType, event: str, _: Any) -> Any:
        state = torch._C._get_tracing_state()
        if not state or not in_model(frame.f_code.co_filename):
            return None
        if event in ("line", "return") and frame in scoped:
            scoped.remove(frame)
            state.pop_scope()
        if event == "line":
            scoped.add(frame)
            state.push_scope(f"line{len(lines)}")
            lines.append(f'File "{frame.f_code.co_filename}", line {frame.f_lineno}')
        return follow

    def stack_of(node: Any) -> str:
        return "\n".join(lines[int(number)] for number in re.findall(r"line(\d+)", node.scopeName()))

    before = sys.gettrace()
    # Values are then named after the model's variables, as in the traces that converters quote.
    name_finder = torch.jit._trace._create_interpreter_name_lookup_fn
    torch.jit._trace._create_interpreter_name_lookup_fn = lambda: name_finder(0)
    sys.settrace(follow)
    try:
        graph, _ = torch.jit._get_trace_graph(model, example, strict=False)
    finally:
        torch.jit._trace._create_interpreter_name_lookup_fn = name_finder
        sys.settrace(before)
    return graph, stack_of
