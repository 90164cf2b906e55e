"""From ONNX to an engine with TensorRT's own API, as it stands from 8.5. torch only holds the GPU's buffers."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..protocol.stages import Unavailable
from .interface import Arrays, Opened, Port, Runner, Task, release

# By TensorRT's names for them. Its own nptype() breaks on NumPy 1.24 in TensorRT 8.5.
_DTYPES = {
    "FLOAT": torch.float32,
    "HALF": torch.float16,
    "BOOL": torch.bool,
    "INT64": torch.int64,
    "INT32": torch.int32,
    "INT8": torch.int8,
    "UINT8": torch.uint8,
}


def new_logger() -> Any:
    """A logger that keeps errors. TensorRT tells only it why it failed, so such faults would share a signature."""
    import tensorrt

    class Logger(tensorrt.ILogger):
        def __init__(self) -> None:
            tensorrt.ILogger.__init__(self)
            self.errors: list[str] = []

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(tensorrt.ILogger.Severity.WARNING):
                print(f"[TensorRT] {message}", file=sys.stderr)
            if int(severity) <= int(tensorrt.ILogger.Severity.ERROR):
                self.errors.append(message)

    return Logger()


def build(exported: Path, task: Task) -> Path:
    import tensorrt

    version = release(tensorrt)
    if version < (8, 5):
        raise Unavailable("This route needs TensorRT 8.5 or later.")
    if task.precision == "float16" and version >= (11, 0):
        raise Unavailable("TensorRT 11 takes its precision from the model. Give one that is in float16.")
    logger = task.kept["logger"] = new_logger()
    tensorrt.init_libnvinfer_plugins(logger, "")
    builder = tensorrt.Builder(logger)
    flags = tensorrt.NetworkDefinitionCreationFlag
    if version >= (11, 0):
        network = builder.create_network(1 << int(flags.STRONGLY_TYPED))
    else:
        network = builder.create_network(1 << int(flags.EXPLICIT_BATCH) if version < (10, 0) else 0)
    parser = tensorrt.OnnxParser(network, logger)
    if not parser.parse_from_file(str(exported)):
        raise RuntimeError("\n".join(str(parser.get_error(index)) for index in range(parser.num_errors)))
    config = builder.create_builder_config()
    config.clear_flag(tensorrt.BuilderFlag.TF32)
    if task.precision == "float16":
        config.set_flag(tensorrt.BuilderFlag.FP16)
    if any(task.dynamic):
        profile = builder.create_optimization_profile()
        for name in (network.get_input(index).name for index in range(network.num_inputs)):
            place = task.input_names.index(name)
            least, greatest = task.shape_range(place)
            profile.set_shape(name, least, task.inputs[place].shape, greatest)
        config.add_optimization_profile(profile)
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise RuntimeError("\n".join(["TensorRT could not build the engine:", *logger.errors]))
    path = task.folder / "model.engine"
    path.write_bytes(engine)
    return path


def load(artifact: Path, task: Task) -> Runner:
    engine = open_artifact(artifact, task)

    def run(inputs: Arrays) -> Arrays:
        outputs = list(engine.run([inputs[task.input_names.index(port.name)] for port in engine.inputs]).values())
        return [_widened(output, like) for output, like in zip(outputs, task.outputs)] + outputs[len(task.outputs) :]

    return run


def open_artifact(artifact: Path, task: Task) -> Opened:
    import tensorrt

    logger = task.kept.setdefault("logger", new_logger())
    tensorrt.init_libnvinfer_plugins(logger, "")
    runtime = task.kept.setdefault("runtime", tensorrt.Runtime(logger))  # it must outlive the engine
    engine = runtime.deserialize_cuda_engine(artifact.read_bytes())
    if engine is None:
        raise RuntimeError("\n".join(["TensorRT could not load the engine:", *logger.errors]))
    context, stream = engine.create_execution_context(), torch.cuda.Stream()
    names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
    fed = [name for name in names if engine.get_tensor_mode(name) == tensorrt.TensorIOMode.INPUT]
    dtypes = {name: _DTYPES[engine.get_tensor_dtype(name).name] for name in names}

    def run(inputs: Arrays) -> dict[str, np.ndarray]:
        buffers = {name: torch.from_numpy(array).to("cuda", dtypes[name]) for name, array in zip(fed, inputs)}
        for name in fed:
            context.set_input_shape(name, tuple(buffers[name].shape))
        for name in names:
            if name not in fed:
                shape = tuple(context.get_tensor_shape(name))
                if -1 in shape:
                    raise Unavailable("The engine was built, but outputs whose size depends on the data are not read.")
                buffers[name] = torch.empty(shape, dtype=dtypes[name], device="cuda")
            context.set_tensor_address(name, buffers[name].data_ptr())
        torch.cuda.synchronize()
        if not context.execute_async_v3(stream.cuda_stream):
            raise RuntimeError("\n".join(["TensorRT could not run the engine:", *task.kept["logger"].errors]))
        stream.synchronize()
        return {name: buffers[name].cpu().numpy() for name in names if name not in fed}

    shapes = [[size if size > 0 else None for size in engine.get_tensor_shape(name)] for name in fed]
    return Opened([Port(name, shape, str(dtypes[name]).replace("torch.", "")) for name, shape in zip(fed, shapes)], run)


def _widened(output: Any, like: Any) -> Any:
    """An output as int64 where eager torch's is, since TensorRT before 10 has none."""
    return output.astype(np.int64) if (output.dtype, like.dtype) == (np.int32, np.int64) else output
