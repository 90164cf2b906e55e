"""Core ML. It converts anywhere, and predicts on macOS. Elsewhere we evaluate the saved program."""

from __future__ import annotations

import functools
import sys
from pathlib import Path
from typing import Any, Callable, Dict, Iterator

import coremltools
import numpy as np
from coremltools.models.utils import load_spec

from ..arrays import restored
from ..findings import locals_at
from ..stages import Unavailable, UnknownName
from .interface import Arrays, Code, Opened, Port, Runner, Task

BACKEND = {
    "title": "Core ML",
    "package": "coremltools>=5",
    "python": "<3.14",  # as for TorchScript
    "targets": ["mac"],
    "runtime": ["coremltools", "pillow"],
    "loads": [".mlpackage", ".mlmodel"],
    "options": {
        "route": ["torchscript", "export"],
        "precision": ["float32", "float16"],
        "convert_to": ["mlprogram", "neuralnetwork"],
        "deployment_target": "text",
        "input_type": ["tensor", "image"],
        "dynamic": "dimensions",
    },
    "implies": {"precision": {"convert_to": "mlprogram"}},
}
FIRST_WITH_PROGRAMS = "iOS15"
Predict = Callable[[Dict[str, np.ndarray]], Dict[str, np.ndarray]]
_LOAD = """spec, cpu = converted.get_spec(), coremltools.ComputeUnit.CPU_ONLY
loaded = coremltools.models.MLModel(spec, weights_dir=converted.weights_dir, compute_units=cpu)
def run(*tensors):
    prediction = loaded.predict({item.name: x.float().numpy() for item, x in zip(spec.description.input, tensors)})
    return [prediction[item.name] for item in spec.description.output]"""


def route(task: Task) -> str:
    from .torch_runtime import graph_route

    return graph_route(task)


def imports(options: dict[str, Any]) -> list[str]:
    import torch

    return [] if hasattr(torch.jit, "trace") else ["torch._dynamo"]


def adapt_inputs(samples: list[list[Any]], task: Task) -> None:
    """An image input has 256 levels, so the reference must get the same ones."""
    if task.options.get("input_type") != "image":
        return
    levels = task.kept["levels"] = {}
    for index, tensor in enumerate(samples[0]):
        if tensor.is_floating_point() and tensor.dim() == 4 and tuple(tensor.shape[:2]) in ((1, 1), (1, 3)):
            low = min(float(sample[index].min()) for sample in samples)
            high = max(float(sample[index].max()) for sample in samples)
            step = (high - low) / 255 or 1.0
            levels[index] = low, step
            for sample in samples:
                sample[index] = ((sample[index] - low) / step).round() * step + low
    if not levels:
        raise Unavailable("`input_type: image` needs a float input of shape (1, 3, H, W) or (1, 1, H, W).")


def export(model: Any, example: tuple[Any, ...], task: Task) -> Any:
    from .torch_runtime import export_program, trace

    if task.route == "torchscript":
        return trace(model, example, task)
    if int(coremltools.__version__.partition(".")[0]) < 8:
        raise Unavailable("coremltools takes torch.export programs from release 8.")
    return export_program(model, example, task)


def convert(exported: Any, task: Task) -> Path:
    import torch

    if task.route == "torchscript":
        task.note('source = torch.jit.load("traced.pt")')
        source = torch.jit.load(str(exported))
    else:  # coremltools refuses the training dialect that torch.export gives
        task.note("source = program.run_decompositions({})")
        source = exported.run_decompositions({})
    target = _deployment_target(task.options.get("deployment_target"))
    before_programs = target is not None and target.value < coremltools.target[FIRST_WITH_PROGRAMS].value
    hook = task.hook_options(
        convert_to="convert_to",
        compute_precision="precision",
        minimum_deployment_target="deployment_target",
        inputs="dynamic" if "dynamic" in task.options else "input_type",
    )
    arguments = {
        "inputs": [_input(index, task) for index in range(len(task.inputs))],
        "convert_to": task.options.get("convert_to", "neuralnetwork" if before_programs else "mlprogram"),
        "minimum_deployment_target": target,
        "compute_precision": coremltools.precision[task.options.get("precision", "float32").upper()],
        "skip_model_load": True,
        **hook,
    }
    if target is not None and before_programs == (arguments["convert_to"] == "mlprogram"):
        raise Unavailable(f"An ML Program is for {FIRST_WITH_PROGRAMS} and later, and a neural network for before it.")
    if arguments["convert_to"] != "mlprogram" and "compute_precision" not in hook:
        arguments["compute_precision"] = None  # only an ML Program declares one
    if arguments["compute_precision"] not in (None, coremltools.precision.FLOAT32):
        task.precision = "float16"
    spelled = {key: value if key in hook else _spelled(value) for key, value in arguments.items() if value is not None}
    task.note(f"import coremltools\nconverted = coremltools.convert(source{task.spell(spelled)})")
    with task.findings.unsupported_on_failure(lambda error: _unsupported(error, source)):
        converted = coremltools.convert(source, **arguments)
    path = task.folder / ("model.mlpackage" if arguments["convert_to"] == "mlprogram" else "model.mlmodel")
    converted.save(str(path))
    return path


def _spelled(value: Any) -> Any:
    """One of our own arguments, for the repro script."""
    if isinstance(value, list):
        return list(map(_spelled, value))
    for kind in ("target", "precision"):
        if isinstance(value, getattr(coremltools, kind)):
            return Code(f"coremltools.{kind}.{value.name}")
    if isinstance(value, coremltools.RangeDim):
        return Code(f"coremltools.RangeDim({value.lower_bound}, {value.upper_bound}, {value.default})")
    if isinstance(value, coremltools.ImageType):
        return Code(f"coremltools.ImageType({value.name!r}, {_spelled(list(value.shape.shape))}, {value.scale})")
    if isinstance(value, coremltools.TensorType):
        dtype = "int32" if "int" in value.dtype.__name__ else "float32"
        return Code(f"coremltools.TensorType({value.name!r}, {_spelled(list(value.shape.shape))}, np.{dtype})")
    return value


def _deployment_target(text: str | None) -> Any:
    if text is None:
        return None
    targets = coremltools.target.__members__
    for name, target in targets.items():
        if name.lower() == text.lower().replace(" ", "").replace(".", "_"):
            return target
    raise UnknownName(f"coremltools {coremltools.__version__} has no target {text}. It has {', '.join(targets)}.")


def _input(index: int, task: Task) -> Any:
    name, array, larger = task.input_names[index], task.inputs[index], task.larger_inputs[index]
    shape = [
        low if low == high else coremltools.RangeDim(low, high, low) for low, high in zip(array.shape, larger.shape)
    ]
    if index not in task.kept.get("levels", ()):
        return coremltools.TensorType(name=name, shape=shape or (1,), dtype=_carrier(array.dtype))
    if 0 in task.dynamic[index]:
        raise Unavailable("An image input holds one image, so its batch cannot be dynamic.")
    low, step = task.kept["levels"][index]
    layouts = getattr(coremltools, "colorlayout", None)  # plain text before coremltools 6
    if array.shape[1] == 3:
        return coremltools.ImageType(name, shape, step, [low] * 3, layouts.RGB if layouts else "RGB")
    return coremltools.ImageType(name, shape, step, low, layouts.GRAYSCALE if layouts else "G")


def _unsupported(error: Exception, source: Any) -> list[str]:
    from coremltools.converters.mil.frontend.torch import torch_op_registry

    registry = torch_op_registry._TORCH_OPS_REGISTRY
    if hasattr(source, "graph_signature"):
        nodes = [node for node in source.graph.nodes if node.op == "call_function"]
        return [str(node.target) for node in nodes if not torch_op_registry.is_torch_fx_node_supported(node)]
    find = getattr(registry, "get_func", None) or registry.get
    # Not our own trace, since its passes remove ops that it has no conversion for.
    stopped = locals_at(error, "context", "graph", "node")
    kinds = _kinds(stopped["graph"]) if stopped else ()
    return [kind for kind in kinds if not any(map(find, (kind, kind.rstrip("_"), kind.strip("_"))))]


def _kinds(block: Any) -> Iterator[str]:
    for node in block.nodes:
        yield node.kind
        for inner in node.blocks:
            yield from _kinds(inner)


def cannot_run() -> str | None:
    return None if sys.platform == "darwin" else "Converted, not run: Core ML predicts only on macOS."


def load(artifact: Path, task: Task) -> Runner:
    task.note(_LOAD)
    return _runner(artifact, _predictor(artifact), task)


def evaluate(artifact: Path, task: Task) -> Runner:
    return _runner(artifact, _evaluator(artifact, task), task)


def open_artifact(artifact: Path, task: Task) -> Opened:
    spec = load_spec(str(artifact))
    inputs = list(map(_port, spec.description.input))
    if _computes_in_float16(spec):
        task.precision = "float16"

    @functools.lru_cache(maxsize=None)
    def start() -> Predict:  # not before the first call, since the artifact may be on its way to a Mac
        return _evaluator(artifact, task) if cannot_run() else _predictor(artifact)

    # Core ML has no scalars.
    return Opened(inputs, lambda arrays: start()({port.name: np.atleast_1d(a) for port, a in zip(inputs, arrays)}))


def _port(item: Any) -> Port:
    if item.type.HasField("imageType"):
        image = item.type.imageType
        channels = 3 if image.colorSpace in (image.RGB, image.BGR) else 1
        return Port(item.name, [1, channels, image.height, image.width], "uint8")
    array = item.type.multiArrayType
    dtype = "int32" if array.dataType == array.INT32 else "float32"
    is_fixed = array.WhichOneof("ShapeFlexibility") is None and list(array.shape) != [1]
    return Port(item.name, list(array.shape) if is_fixed else None, dtype)


def _computes_in_float16(spec: Any) -> bool:
    """coremltools converts to it by default."""
    from coremltools.proto import MIL_pb2

    blocks = (
        block for function in spec.mlProgram.functions.values() for block in function.block_specializations.values()
    )
    outputs = (output for block in blocks for operation in block.operations for output in operation.outputs)
    return any(output.type.tensorType.dataType == MIL_pb2.FLOAT16 for output in outputs)


def _runner(artifact: Path, predict: Predict, task: Task) -> Runner:
    described = load_spec(str(artifact)).description.input
    names = [item.name for item in described]
    _check_inputs(names, any(item.type.HasField("imageType") for item in described), task)

    def run(inputs: Arrays) -> Arrays:
        outputs = list(predict({name: _fed(inputs, index, task) for index, name in enumerate(names)}).values())
        return list(map(restored, outputs, task.outputs)) if len(outputs) == len(task.outputs) else outputs

    return run


def _predictor(artifact: Path) -> Predict:
    # The GPU and the Neural Engine may compute in float16 whatever the program declares.
    model = coremltools.models.MLModel(str(artifact), compute_units=coremltools.ComputeUnit.CPU_ONLY)
    described = model.get_spec().description
    images = {item.name for item in described.input if item.type.HasField("imageType")}

    def predict(feed: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        try:
            prediction = model.predict({name: _image(a) if name in images else a for name, a in feed.items()})
        except Exception as error:
            if "framework version installed only supports" in str(error):
                raise Unavailable(f"This macOS is older than the deployment target. {error}") from None
            raise
        return {item.name: np.asarray(prediction[item.name]) for item in described.output}

    return predict


def _evaluator(artifact: Path, task: Task) -> Predict:
    from ..mil.program import NotCovered, Program

    if artifact.suffix != ".mlpackage":
        raise Unavailable("it is a neural network, not an ML Program.")
    try:
        program = Program(artifact)
    except NotCovered as gap:
        raise Unavailable(f"{gap}.") from gap.__cause__
    task.precision = program.precision

    def predict(feed: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        try:
            return dict(zip(program.output_names, program.run(feed)))
        except NotCovered as gap:
            raise Unavailable(f"{gap}.") from gap.__cause__

    return predict


def _check_inputs(names: list[str], has_images: bool, task: Task) -> None:
    if len(names) != len(task.inputs) or (has_images and "levels" not in task.kept):
        raise Unavailable("convert_options() gives it inputs that the model's tensors cannot be fed to.")


def _fed(inputs: Arrays, index: int, task: Task) -> np.ndarray:
    if index not in task.kept.get("levels", ()):
        return np.atleast_1d(inputs[index]).astype(_carrier(inputs[index].dtype))
    low, step = task.kept["levels"][index]
    pixels: np.ndarray = np.rint((inputs[index] - low) / step).astype(np.uint8)
    return pixels


def _image(pixels: np.ndarray) -> Any:
    from PIL import Image

    return Image.fromarray(pixels[0, 0] if pixels.shape[1] == 1 else pixels[0].transpose(1, 2, 0))


def _carrier(dtype: Any) -> Any:
    """Core ML passes every array as float32 or int32."""
    return np.int32 if dtype.kind in "iu" else np.float32
