"""int8 with ONNX Runtime's own quantizer, at that release's defaults."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import onnx
from onnxruntime import quantization

from ..artifacts import files_in
from .interface import Arrays, Task

LARGEST_PROTOBUF_BYTES = 2_000_000_000


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, samples: list[Arrays], places: dict[str, int]) -> None:
        self._feeds = ({name: sample[place] for name, place in places.items()} for sample in samples)

    def get_next(self) -> dict[str, Any] | None:
        return next(self._feeds, None)


def quantize(exported: Path, task: Task) -> Path:
    path = task.folder / "int8.onnx"
    is_large = sum(file.stat().st_size for file in files_in(exported, ".onnx")) > LARGEST_PROTOBUF_BYTES
    options = {name: task.options.get(name, False) for name in ("per_channel", "reduce_range")}
    options["use_external_data_format"] = is_large
    if task.options.get("quantization") == "dynamic":
        # With signed weights, a convolution becomes an op that most releases have no kernel for.
        source = _without_shapes(exported)
        quantization.quantize_dynamic(source, path, weight_type=quantization.QuantType.QUInt8, **options)
        source.unlink()
        return path
    graph = onnx.load(str(exported), load_external_data=False).graph
    places = {node.name: task.input_names.index(node.name) for node in graph.input if node.name in task.input_names}
    quantization.quantize_static(str(exported), str(path), _Reader(task.calibration(), places), **options)
    return path


def _without_shapes(exported: Path) -> Path:
    """A copy without `value_info`, beside the same external weights.

    The dynamo exporter lists each weight's shape there. The dynamic quantizer transposes the weights of a Gemm without
    changing that list, and then fails on the contradiction.
    """
    model, path = onnx.load(str(exported), load_external_data=False), exported.with_name("without-shapes.onnx")
    del model.graph.value_info[:]
    onnx.save(model, str(path))
    return path
