"""Portability traps in a model, each with its source line. They never change a verdict."""

from __future__ import annotations

import contextlib
import os
import re
import traceback
import warnings
from pathlib import Path
from typing import Any, Callable, Iterable, Iterator

from ..dependencies.reads import is_standard_library
from ..protocol import FINDINGS
from ..protocol.events import Events
from ..protocol.messages import FindingSeen

MOST_OF_A_KIND = 40
REMEDIES = {
    "float64-constant": (
        "TensorRT rejects float64, and .float() on the model does not reach constants. "
        "Keep the number in a float32 buffer, or set truncate_long_and_double."
    ),
    "int64-input": (
        "Core ML and TensorRT before 10 narrow or reject int64. Take int32, and cast inside the model where needed."
    ),
    "frozen-value": (
        "The trace keeps what the export example gave here. If that depends on the input's values, or on a size "
        "that varies, use tensor operations such as torch.where, or script this part."
    ),
    "written-input": (
        "An app that reads the outputs by position gets that input first. Skip it there, or stop the write: "
        "clone the input, or drop inplace=True from the layer that gets it."
    ),
    "unsupported-op": (
        "Rewrite it with other operations, try another release or opset, or register a conversion in setup()."
    ),
}
_FREEZING = re.compile(r"Converting a tensor to|Iterating over a tensor|Using len to get")
# As a trace spells a frame, innermost first; and as Python and the script compiler do, innermost last.
_TRACED_FRAME = re.compile(r"^(.+\.py)\((\d+)\): ", re.MULTILINE)
_PYTHON_FRAME = re.compile(r'File "(.+?\.py)", line (\d+)')
_NOT_THE_MODEL = (str(Path(__file__).parents[1]), "code/__torch__", "<")


class Findings:
    def __init__(self, events: Events, enabled: bool) -> None:
        self._events = events
        self.enabled = enabled
        self._sent: dict[str, set[tuple[str | None, str]]] = {}
        self.op_sources: dict[str, str | None] = {}

    def add(self, kind: str, message: str, source: str | None = None, remedy: str = "") -> None:
        sent = self._sent.setdefault(kind, set())
        known = (source, message) in sent or (source is None and any(text == message for _, text in sent))
        if not known and len(sent) < MOST_OF_A_KIND:
            sent.add((source, message))
            self._events.send(FindingSeen(kind, source, message, remedy or REMEDIES.get(kind, "")))

    def adopt(self, findings: Iterable[FindingSeen], op_sources: dict[str, str | None]) -> None:
        for finding in findings:
            self.add(finding.kind, finding.message, finding.source, finding.remedy)
        self.op_sources.update(op_sources)

    def look(self, search: Callable[[], None]) -> None:
        if self.enabled:
            self._events.try_extra_step(FINDINGS, search)

    def written_inputs(self, names: Iterable[str]) -> None:
        """Adds a finding for each input that the artifact returns ahead of the model's outputs."""
        for place, name in enumerate(names):
            self.add("written-input", f"The model writes to `{name}`, and the artifact returns it as output {place}.")

    def saw_op(self, name: str, stack: str) -> None:
        if not self.op_sources.get(bare_op(name)):
            self.op_sources[bare_op(name)] = source_in(stack)

    def unsupported(self, names: Iterable[str], error: str = "") -> None:
        """Adds a finding for each op without a conversion. The one that the error names comes first."""
        named = set(map(bare_op, re.findall(r"\w+", error.strip().partition("\n")[0])))
        for name in sorted(set(names), key=lambda name: (bare_op(name) not in named, name)):
            self.add("unsupported-op", f"{name} has no conversion.", self.op_sources.get(bare_op(name)))

    @contextlib.contextmanager
    def unsupported_on_failure(self, list_ops: Callable[[Exception], Iterable[str]]) -> Iterator[None]:
        """Lists all unsupported ops if the block fails, since converters stop at the first that they lack."""
        try:
            yield
        except Exception as error:
            failure = error
            self.look(lambda: self.unsupported(list_ops(failure), str(failure)))
            raise

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        show = warnings.showwarning

        def notice(message: Any, category: Any, filename: str, lineno: int, *rest: Any) -> None:
            source = first_in_model([(filename, lineno)])
            if category.__name__ == "TracerWarning" and _FREEZING.match(str(message)) and source:
                self.add("frozen-value", f"{str(message).partition(' might ')[0]} is not traced.", source)
            show(message, category, filename, lineno, *rest)

        with warnings.catch_warnings():
            warnings.filterwarnings("default", _FREEZING.pattern)  # projects often silence these
            warnings.showwarning = notice  # type: ignore[assignment]
            yield


def listed_after(marker: str) -> Callable[[Exception], list[str]]:
    """A function that reads op names from an error that lists them all on one line, after `marker`."""

    def list_ops(error: Exception) -> list[str]:
        return [op for line in re.findall(f"{marker}(.*)", str(error)) for op in re.findall(r"\w[\w:.]*\w", line)]

    return list_ops


def locals_at(error: BaseException | None, *names: str) -> dict[str, Any]:
    """The locals of the outermost frame that had these names, such as a converter's graph when it stopped."""
    while error:
        for frame, _ in traceback.walk_tb(error.__traceback__):
            if all(name in frame.f_locals for name in names):
                return dict(frame.f_locals)
        error = error.__cause__
    return {}


def source_in(stack: str) -> str | None:
    return first_in_model(_TRACED_FRAME.findall(stack) or _PYTHON_FRAME.findall(stack)[::-1])


def in_model(file: str) -> bool:
    return not is_standard_library(file) and not file.startswith(_NOT_THE_MODEL) and "-packages/torch/" not in file


def first_in_model(frames: Iterable[tuple[str, Any]]) -> str | None:
    return next((f"{short_path(file)}:{line}" for file, line in frames if in_model(file)), None)


def short_path(file: str) -> str:
    """A path that is the same on any machine: below site-packages, or relative to the current folder."""
    short, here = re.sub(r".*/(site|dist)-packages/", "", file), str(Path.cwd()) + os.sep
    return short[len(here) :] if short.startswith(here) else short


def bare_op(op: str) -> str:
    """An op's name without namespace or overload, so that aten::add_, aten.add.Tensor and add.Tensor are one op."""
    return re.sub(r"^\w+::|^(aten|prims|torchvision)\.", "", op).partition(".")[0].strip("_").lower()
