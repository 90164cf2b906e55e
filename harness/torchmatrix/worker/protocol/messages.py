"""Every message between the host and a worker, and how it is written as JSON. The host imports this module too."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any, Union

_TYPE_KEY = "__message__"


class Message:
    """Each direct subclass is a dataclass of plain values and other messages."""


def encode(value: Any) -> str:
    """On one line."""
    return json.dumps(value, default=_as_fields)


def decode(text: str | bytes) -> Any:
    return json.loads(text, object_hook=_from_fields)


def _as_fields(message: object) -> dict[str, Any]:
    if not isinstance(message, Message):
        raise TypeError(f"A message cannot hold a {type(message).__name__}.")
    return {_TYPE_KEY: type(message).__name__, **vars(message)}


def _from_fields(fields: dict[str, Any]) -> Any:
    if _TYPE_KEY not in fields:
        return fields
    kinds = {kind.__name__: kind for kind in Message.__subclasses__()}
    return kinds[fields.pop(_TYPE_KEY)](**fields)


# How a cell ends.


@dataclass
class Stop(Message):
    """It ended before there were outputs to compare."""

    status: str
    stage: str | None
    message: str
    missing_module: str | None = None
    bad_model_file: bool = False
    unknown_name: bool = False
    transient: bool = False


@dataclass
class Ran(Message):
    """Its outputs are in its folder."""

    precision: str
    first_call_ms: float | None = None
    times_ms: list[float] = field(default_factory=list)
    eager_times_ms: list[float] = field(default_factory=list)
    not_run: str | None = None  # why the outputs are our evaluator's, and not the runtime's


@dataclass
class Shipped(Message):
    """Its artifact is ready to be carried to another target."""

    files: list[str]


@dataclass
class Searched(Message):
    """A search for ties is done."""

    inputs: list[str]
    answers: list[list[str]]  # for each saved answer, its input and how it came about


@dataclass
class Scored(Message):
    """metric() has scored the artifact's outputs."""


@dataclass
class MemoryUsed(Message):
    peak_mb: float


Ending = Union[Stop, Ran, Shipped, Searched, Scored, MemoryUsed]


# What a cell reports while it runs.


@dataclass
class Facts(Message):
    """Each field that is set becomes the key of that name in the cell's result. A new measure goes here."""

    route: str | None = None
    execution: str | None = None
    artifact_bytes: int | None = None
    delegated_share: float | None = None
    calibration: str | None = None


@dataclass
class StageBegan(Message):
    stage: str


@dataclass
class ExtraStep(Message):
    """Work that only torchmatrix wants has begun. Without a name, it has ended."""

    name: str | None


@dataclass
class Optimized(Message):
    """The back end was asked for more than it does by default. If the cell fails, it is run again without that."""


@dataclass
class TurnWanted(Message):
    """The cell waits until the host creates the `signal` file."""

    purpose: str
    signal: str


@dataclass
class Read(Message):
    """Something that the result depends on."""

    kind: str  # file, folder, variable, project, unseen, network, connection, telemetry, compiler or program
    name: str


@dataclass
class ExportRemoved(Message):
    """The model's own export, from its copy of the project."""

    path: str


@dataclass
class FindingSeen(Message):
    kind: str
    source: str | None
    message: str
    remedy: str


@dataclass
class GpuInUse(Message):
    description: dict[str, str]


@dataclass
class ReferenceFacts(Message):
    """What the host must know to read eager torch's outputs."""

    names: list[list[str]]  # of the outputs, for each call
    dtypes: list[str]
    boundary_dtypes: list[str]  # those of the inputs and outputs alone
    sizes: list[str]  # the shapes of the last calls, where dimensions vary
    stateful: bool
    inputs_vary: bool
    score_thresholds: list[float]
    detection_caps: list[float]
    first_answer: str  # a digest


@dataclass
class DataFacts(Message):
    """What the host must know to read a data set's streams."""

    calls: int
    labels: str  # none, numbers, boxes or other
    has_own_metric: bool = False
    has_eager: bool = True
    limit: str | None = None  # the one that cut it short: samples or bytes
    odd_shape: str | None = None  # of the first inputs that the built-in export does not take


@dataclass
class LeftOutOfScore(Message):
    """The quantizer has seen these inputs."""

    data_calls: list[int]
    samples: list[int]


@dataclass
class Generated(Message):
    own_cache: bool  # false if some input that may be a cache had to come from eager torch
    other_token_at: int | None = None  # the first step after which next_inputs() chose otherwise than for eager torch


@dataclass
class Packed(Message):
    """With these files, another process can load the artifact."""

    files: list[str]


@dataclass
class ArtifactMade(Message):
    """It is to be kept. Its inputs are in the cell's folder too."""

    path: str


@dataclass
class Matched(Message):
    """The artifact's own names, each with the place of its counterpart in the reference."""

    inputs: dict[str, int]
    outputs: dict[str, int]  # in the order of the saved outputs
    extra_outputs: list[str]


@dataclass
class EdgeInputs(Message):
    """Those that eager torch answered."""

    names: list[str]


@dataclass
class EdgeCallBegan(Message):
    name: str


@dataclass
class EdgeAnswers(Message):
    answered: list[str]
    errors: dict[str, str]


@dataclass
class Layer(Message):
    name: str
    kind: str  # its class
    called_at: str | None
    form: str  # equal for layers that differ in their weights at most
    files: list[str]


@dataclass
class Recipe(Message):
    """A model and its inputs, as Python expressions."""

    form: str
    constructor: str | None
    arguments: str
    imports: list[str]
    samples: list[list[str]]  # at the example's size, and at the other sizes that were checked


@dataclass
class Clues(Message):
    """What a probed cell tells a diagnosis. Not part of results.json."""

    layers: list[Layer] = field(default_factory=list)
    files: list[str] | None = None  # whose code the forward pass runs
    built_by: list[str] = field(default_factory=list)  # the packages whose code runs while the model is loaded
    op_packages: list[str] | None = None  # whose compiled ops it calls
    raised_in: list[str] = field(default_factory=list)  # the installed packages in the traceback, innermost first
    raising_layer: list[str] | None = None  # the name and class of the innermost one in eager's traceback
    source: str | None = None
    source_from: str | None = None
    local_modules: dict[str, str] = field(default_factory=dict)
    recipe: Recipe | None = None
    steps: list[str] = field(default_factory=list)  # the back end's calls, as Python


# What a server says of itself and of its cells' processes.


@dataclass
class Ready(Message):
    """The libraries are imported."""


@dataclass
class Started(Message):
    pid: int


@dataclass
class Exited(Message):
    returncode: int


@dataclass
class RemoteReady(Message):
    pid: int
    python: str
    packages: dict[str, str]


@dataclass
class RemoteExited(Message):
    returncode: int
    signal: str | None  # by name, since another system may number them otherwise
    printed_too_much: bool
    free_bytes: int


# What the host asks.


@dataclass
class RunShipment(Message):
    """Its files follow."""


@dataclass
class Heartbeat(Message):
    """The host is still there, or a cell is still getting through its data set."""


@dataclass
class ModelSource(Message):
    file: str
    kind: str  # python, torchscript, exported, module or artifact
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
    locked_paths: list[str] = field(default_factory=list)  # of its lock's local packages; they follow `first_paths`
    last_paths: list[str] = field(default_factory=list)
    working_folder: str | None = None  # for a model from a git ref, the current folder as it is there
    artifact: str | None = None  # the file to run, if this model is only its reference
    artifact_format: str = ""  # the usual suffix of that file, or of the model if it is an artifact itself
    recording: str | None = None  # the .npz that an artifact is compared with

    @property
    def import_paths(self) -> list[str]:
        return [*self.first_paths, *self.locked_paths, *self.last_paths]


@dataclass
class GivenData(Message):
    """A data set from matrix.yaml, which the host has decoded. Each record has its arrays, and then any label."""

    name: str
    stream: str
    keys: list[str]
    labelled: bool
    limit: str | None
    label_key: str | None = None  # the model may take an input of that name


@dataclass
class Probe(Message):
    """What a diagnosis asks of a cell, beyond running it."""

    part: str = ""  # the submodule to run alone, on the inputs that it gets within the model
    control: bool = False  # run one plain layer in place of the model
    taps: list[str] = field(default_factory=list)  # layers of that part, whose outputs are compared too
    record: str | None = None  # a folder in which to keep the weights, inputs and eager outputs
    replay: str | None = None  # such a folder from another environment, to take all three from


@dataclass
class TieSearch(Message):
    """Asked in place of a cell's usual work, once its back end has differed from eager torch."""

    inputs: list[str]  # those on which it did: the number of a sample, or the name of an edge input
    edge_inputs: list[str]  # the edge inputs among them
    precision: str
    stateful: bool
    first_answer: str  # a digest, since a model that is drawn at random would come out otherwise a second time


@dataclass
class Hardware(Message):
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
class Job(Message):
    model: ModelSource
    backend: str
    options: dict[str, Any]
    threads: int
    latency_seconds: float
    timeout: float
    skipped_steps: list[str]
    target: Hardware
    obstacle: Stop | None = None  # how to end after export, if the target is unfit
    probe: Probe | None = None
    tie_search: TieSearch | None = None
    has_partner: bool = False  # it is only loaded and timed, in turns with another cell
    shared: str | None = None  # a folder for the work that cells of other back ends would do alike
    versions: dict[str, str] = field(default_factory=dict)  # of Python and of every package in the environment
    ships: bool = False  # another process runs the artifact: on another target, or with another runtime
    keeps_artifact: bool = False
    data: GivenData | None = None
    data_samples: int = 0  # the most that are scored
    metric: str | None = None  # the one that matrix.yaml names
    generation_steps: int = 0
    cpus: list[int] = field(default_factory=list)  # all that the run may use, on Linux
    spare_samples: list[str] = field(default_factory=list)  # to calibrate on; their files follow the model's samples
    projects: dict[str, str] = field(default_factory=dict)  # the version of each that is imported in place
    export_lock: str | None = None  # a file, locked by the one cell of a project whose export_for() is at work
    scores_outputs: str | None = None  # a cell's folder. In place of the usual work, metric() scores its outputs
