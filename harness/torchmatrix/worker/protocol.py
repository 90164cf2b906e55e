"""What the host and a worker say to each other. The host imports this module too."""

from __future__ import annotations

import contextlib
import json
import time
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Callable, Iterator

# Files in a cell's folder.
JOB = "job.json"
EVENTS = "events.jsonl"
LOG = "cell.log"
EAGER = "eager.npz"
EAGER_FLOAT64 = "eager_float64.npz"
EAGER_AGAIN = "eager_again.npz"
EAGER_ON_NAN = "eager_on_nan.npz"
EAGER_ON_EDGES = "eager_on_edges.npz"
OTHER_ANSWERS = "other_answers.npz"
OUTPUTS = "outputs.npz"
OUTPUTS_ON_EDGES = "outputs_on_edges.npz"
RECORDED = "weights_and_inputs.pt"
SAMPLE = "sample-{}.npz"
IMAGE = "__image__"  # the key of a decoded image in a sample
MOST_SAMPLES = 8
FROM_TARGET = "from-target"  # a folder, for the files that another target sends back
BROUGHT_BACK = (EVENTS, LOG, OUTPUTS, OUTPUTS_ON_EDGES)
MAX_LOG_BYTES = 50_000_000
# Errands: work that only we want, so that dying there is not held against a model.
FLOAT64, ODD_SIZES, NAN_INPUT, EDGE_REFERENCE, EDGE_CALLS = "float64", "sizes", "NaN input", "edges", "edge calls"
NOT_DATA = ("/proc/", "/sys/", "/dev/")
LINKERS = ("g++", "gcc", "clang++", "clang", "c++", "cc")  # those that TVM looks for


@dataclass
class ModelSource:
    file: str
    kind: str  # python, torchscript, exported or module
    factory: str = "build"
    arguments: list[str] = field(default_factory=list)  # for the factory, and for inputs()
    from_gpu: bool = False
    weights: str | None = None
    weights_format: str = ""  # torch or safetensors
    weights_key: str | None = None
    shapes: list[dict[str, Any]] = field(default_factory=list)  # name, shape, dtype, low and high
    layout: Any = None  # how those tensors nest, with None for each
    samples: list[str] = field(default_factory=list)  # the names of the files that the host decoded
    normalize: list[list[float]] | None = None  # mean and standard deviation, for images
    first_paths: list[str] = field(default_factory=list)  # to import from, before the installed packages
    last_paths: list[str] = field(default_factory=list)


@dataclass
class Probe:
    """What a diagnosis asks of a cell, beyond running it."""

    part: str = ""  # the submodule to run alone, on the inputs that it gets within the model
    control: bool = False  # run one plain layer in place of the model
    taps: list[str] = field(default_factory=list)  # layers of that part, whose outputs are compared too
    record: str | None = None  # a folder in which to keep the weights, inputs and eager outputs
    replay: str | None = None  # such a folder from another environment, to take all three from


@dataclass
class TieSearch:
    """Asked in place of a cell's usual work, once its back end has differed from eager torch."""

    inputs: list[str]  # those on which it did: the number of a sample, or the name of an edge input
    edge_inputs: list[str]  # the edge inputs among them
    precision: str
    stateful: bool
    first_answer: str  # a digest, since a model that is drawn at random would come out otherwise a second time


@dataclass
class Hardware:
    """What will run the artifact."""

    device: str = "cpu"  # or cuda
    elsewhere: bool = False  # it is carried to another machine, or to an emulator
    emulated: bool = False
    triple: str = ""
    cpu: str = ""  # as LLVM names it
    cpu_is_a_guess: bool = False  # from QEMU's name for it
    features: list[str] = field(default_factory=list)
    linker: list[str] = field(default_factory=list)  # a compiler and its flags; without one, the target links


@dataclass
class Job:
    model: dict[str, Any]  # a ModelSource
    backend: str
    options: dict[str, Any]
    threads: int
    latency_seconds: float
    timeout: float
    skipped_errands: list[str]
    target: dict[str, Any]  # a Hardware
    obstacle: dict[str, str] | None = None  # the status and message to end with after export, if the target is unfit
    probe: dict[str, Any] | None = None
    tie_search: dict[str, Any] | None = None
    has_partner: bool = False  # it is timed in turns with another cell
    shared: str | None = None  # a folder for the work that cells of other back ends would do alike
    exporter_packages: dict[str, list[str | None]] = field(default_factory=dict)


class Events:
    """Facts are appended as they become known, so that a crash loses none."""

    def __init__(self, folder: Path, supervised: bool = True) -> None:
        self._folder = folder
        self._supervised = supervised
        self.sent: list[dict[str, Any]] = []
        self._turns = 0
        self._alone = False
        self._began = time.monotonic()
        self._file = (folder / EVENTS).open("a", encoding="utf-8")

    def send(self, **facts: Any) -> None:
        self._file.write(json.dumps(facts) + "\n")
        self._file.flush()
        self.sent.append(facts)

    def begin(self, step: str) -> None:
        if self._supervised and not self._alone:
            self.take_turn(alone=False)  # a cell that is ready to be timed need not wait for all our steps
        print(f"[torchmatrix {time.monotonic() - self._began:.1f} s] {step}", flush=True)

    @contextlib.contextmanager
    def off_the_clock(self, errand: str) -> Iterator[None]:
        """Work that only serves our measurements must not use up the cell's time."""
        self.send(errand=errand)
        self.begin(errand)
        yield
        self.send(errand=None)

    def try_errand(self, errand: str, search: Callable[[], None]) -> None:
        """Off the cell's clock, and at no risk to its result."""
        with self.off_the_clock(errand):
            try:
                search()
            except Exception:
                print(f"[torchmatrix] the search for {errand} stopped:\n{traceback.format_exc()}")

    def take_turn(self, alone: bool, after_partner: bool = False) -> None:
        """Return once the host has stopped all its other work, or has room for us beside it."""
        self._turns += 1
        self._alone = alone
        signal = self._folder / f"turn-{self._turns}"
        self.send(turn={"alone": alone, "after_partner": after_partner, "signal": str(signal)})
        began = time.monotonic()
        while not signal.exists():
            time.sleep(pause_since(began))

    def await_partner(self) -> None:
        """Let the other cell of a speed check make its calls, and return when it is our turn again."""
        self.take_turn(alone=True, after_partner=True)


def pause_since(began: float) -> float:
    """How long to sleep between looks: short waits end at once, and long ones cost next to nothing."""
    return min(0.001 + (time.monotonic() - began) / 20, 0.02)


def tap_name(layer: str) -> str:
    """How the names of a tapped layer's outputs begin."""
    return f"output[{layer!r}]"
