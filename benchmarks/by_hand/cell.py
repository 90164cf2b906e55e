"""One model through one back end, with torchmatrix's checks and timing, but not its search for findings."""

from __future__ import annotations

import copy
import importlib
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Callable

import numpy as np
import torch

RTOL, NOISE_FACTOR, SECONDS = 256 * float(np.finfo(np.float32).eps), 32, 1.5
Run = Callable[[Any], Any]


def converted(backend: str, model: Any, example: Any, file: str) -> Run:
    if backend == "torchscript":
        torch.jit.trace(model, example, check_trace=False).save(file)
        loaded = torch.jit.load(file)
        return lambda x: loaded(x).numpy()
    torch.onnx.export(model, example, file, input_names=["x"], opset_version=13)
    if backend == "onnxruntime":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
        return lambda x: session.run(None, {"x": x.numpy()})[0]
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    compiled = openvino.Core().compile_model(openvino.convert_model(file), "CPU", settings)
    return lambda x: compiled(x.numpy())[0]


def median_ms(run: Run, x: Any, seconds: float) -> float:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < 3 or (len(times) < 1000 and time.perf_counter() < end):
        start = time.perf_counter()
        run(x)
        times.append(time.perf_counter() - start)
    return 1000 * float(np.median(times[len(times) // 5 :]))


def main(backend: str, file: str) -> None:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    sys.path.insert(0, str(Path(file).parent))
    source = importlib.import_module(Path(file).stem)
    model, inputs = source.build().eval(), [source.inputs()[0] for _ in range(4)]
    eager, double = [model(x).numpy() for x in inputs], copy.deepcopy(model).double()
    assert np.array_equal(eager[0], model(inputs[0]).numpy())
    noise = np.median([np.abs(double(x.double()).numpy() - y).max() for x, y in zip(inputs, eager)])
    atol = max(NOISE_FACTOR * noise, RTOL * np.median(np.abs(eager)))
    assert np.isfinite(eager).all() and np.abs(eager[0] - eager[1]).max() > 4 * atol
    with tempfile.TemporaryDirectory() as folder:
        run = converted(backend, model, inputs[0], f"{folder}/model.onnx")
        for x, y in zip(inputs, eager):
            np.testing.assert_allclose(run(x), y, RTOL, atol)
        latency = median_ms(run, inputs[0], SECONDS)
        np.testing.assert_allclose(run(inputs[0]), eager[0], RTOL, atol)
    print(f"pass: {latency:.3g} ms, eager {median_ms(model, inputs[0], SECONDS / 2):.3g} ms")


if __name__ == "__main__":
    main(*sys.argv[1:])
