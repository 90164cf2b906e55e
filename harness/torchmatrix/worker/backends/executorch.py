"""ExecuTorch, with all that it can delegate lowered to XNNPACK."""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import Any

import numpy as np
from executorch.extension.pybindings import portable_lib
from executorch.runtime import Runtime

from ..findings.collecting import locals_at
from .interface import Arrays, Code, Opened, Port, Runner, Task, numbered

BACKEND = {
    "title": "ExecuTorch",
    "package": "executorch>=0.6",  # the first whose threads can be set
    "torch": ">=2.7",
    "targets": ["qemu", "ssh"],
    "runtime": ["executorch", "torch"],
    "loads": [".pte"],
    "options": {"precision": ["float32", "int8", "int4"], "dynamic": "dimensions"},
    "declared_precisions": ["int4"],
}


# By torch's ScalarType.
_DTYPES = {
    0: "uint8",
    1: "int8",
    2: "int16",
    3: "int32",
    4: "int64",
    5: "float16",
    6: "float32",
    7: "float64",
    11: "bool",
}


def route(task: Task) -> str:
    return "export"


def imports(options: dict[str, Any]) -> list[str]:
    return ["executorch.exir", "executorch.backends.xnnpack.partition.xnnpack_partitioner"]


def export(model: Any, example: tuple[Any, ...], task: Task) -> Any:
    from ..models.inputs import CHANNELS_LAST, in_order
    from .torch_runtime import export_program

    # The runtime takes no other layouts than row-major and channels-last.
    task.input_orders = [order if order in CHANNELS_LAST else [] for order in task.input_orders]
    return export_program(model, tuple(map(in_order, example, task.input_orders)), task)


def convert(program: Any, task: Task) -> Path:
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    if task.is_lossy:
        program = _quantized(program, task)
    spelled = task.spell({"partitioner": [Code("XnnpackPartitioner()")], **task.convert_options})
    task.note(
        "from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner\n"
        "from executorch.exir import to_edge_transform_and_lower\n"
        f"lowered = to_edge_transform_and_lower(program{spelled}).to_executorch()"
    )
    with task.findings.unsupported_on_failure(_outside_core):
        edge = to_edge_transform_and_lower(program, **{"partitioner": [XnnpackPartitioner()], **task.convert_options})
    # The runtime returns the inputs that the model wrote to, ahead of its outputs.
    signature = edge.exported_program().graph_signature
    written = [list(signature.user_inputs).index(name) for name in signature.user_inputs_to_mutate.values()]
    task.kept["written_inputs"] = len(written)
    task.findings.written_inputs(task.input_labels[place] for place in written)
    task.delegated_share = _delegated_share(edge)
    lowered = edge.to_executorch()
    task.findings.look(lambda: task.findings.unsupported(_without_kernel(lowered)))
    path = task.folder / "model.pte"
    path.write_bytes(lowered.buffer)
    return path


def _quantized(program: Any, task: Task) -> Any:
    import torch
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer

    from ..models.nesting import Arguments, FlatModel
    from .torch_runtime import export_program, to_tensors

    # These functions moved from torch to torchao, and each release takes only its own quantizer's.
    is_torchao = xnnpack_quantizer.Quantizer.__module__.startswith("torchao")
    pt2e = importlib.import_module(
        f"{'torchao.quantization.pt2e' if is_torchao else 'torch.ao.quantization'}.quantize_pt2e"
    )
    config = xnnpack_quantizer.get_symmetric_quantization_config(is_per_channel=True)
    observed = pt2e.prepare_pt2e(program.module(), xnnpack_quantizer.XNNPACKQuantizer().set_global(config))
    with torch.no_grad():
        for sample in task.calibration():
            observed(*to_tensors([array.copy() for array in sample], task))
    _register_quantized_kernels()
    example = to_tensors([array.copy() for array in task.inputs], task)
    quantized = pt2e.convert_pt2e(observed)
    _drop_unused_weights(quantized)
    return export_program(FlatModel(quantized, Arguments(example, {})), example, task)


def _drop_unused_weights(module: Any) -> None:
    """Deletes the float32 weights that older releases leave behind, which only strict export would drop."""
    used = {node.target for node in module.graph.nodes if node.op == "get_attr"}
    for name, _ in list(module.named_parameters(remove_duplicate=False)):
        if name not in used:
            owner, _, attribute = name.rpartition(".")
            delattr(module.get_submodule(owner), attribute)


def _register_quantized_kernels() -> None:
    """Registers kernels for the quantized ops that XNNPACK does not take."""
    importlib.import_module("executorch.kernels.quantized")


def _delegated_share(edge: Any) -> float | None:
    def ops(module: Any) -> list[Any]:
        calls = (node for node in module.graph.nodes if node.op == "call_function")
        return [node for node in calls if hasattr(node.target, "_schema") and "quantize" not in str(node.target)]

    module = edge.exported_program().graph_module
    lowered = (part.original_module.graph_module for part in module.children() if hasattr(part, "original_module"))
    delegated = sum(len(ops(part)) for part in lowered)
    own = sum("executorch_call_delegate" not in str(node.target) for node in ops(module))
    return delegated / (delegated + own) if delegated + own else None


def runtime_imports() -> list[str]:
    return [f"{__package__}.torch_runtime"]


def _outside_core(error: Exception) -> list[str]:
    stopped = locals_at(error, "self", "node", "_check_valid_op") if "Core ATen opset" in str(error) else {}
    refused = []
    for node in stopped["node"].graph.nodes if stopped else ():
        try:
            if hasattr(node.target, "_schema"):
                stopped["self"].check_valid_op(node.target)
        except type(error):
            refused.append(node.target._schema.name)
    return refused


def _without_kernel(lowered: Any) -> set[str]:
    operators = lowered.executorch_program.execution_plan[0].operators
    needed = {f"{op.name}.{op.overload}" if op.overload else op.name for op in operators}
    return needed - set(Runtime.get().operator_registry.operator_names)


def load(artifact: Path, task: Task) -> Runner:
    from .torch_runtime import to_tensors

    task.note(
        "from executorch.runtime import Runtime\nloaded = Runtime.get().load_program(lowered.buffer)\n"
        'method = loaded.load_method("forward")\n'
        f"def run(*tensors):\n    return method.execute(list(tensors))[{task.kept['written_inputs']}:]"
    )
    method = _method(artifact, task)

    def run(inputs: Arrays) -> Arrays:
        return _arrays(method.execute(list(to_tensors(inputs, task)))[task.kept["written_inputs"] :])

    return run


def open_artifact(artifact: Path, task: Task) -> Opened:
    from .torch_runtime import as_given

    method = _method(artifact, task)
    described = [method.metadata.input_tensor_meta(index) for index in range(method.metadata.num_inputs())]
    inputs = [
        Port(f"input_{index}", list(tensor.sizes()), _DTYPES.get(tensor.dtype()), may_be_smaller=True)
        for index, tensor in enumerate(described)
    ]
    written = _written_inputs(method, task)
    return Opened(inputs, lambda arrays: numbered(_arrays(method.execute(as_given(arrays, task))[written:])))


def _written_inputs(method: Any, task: Task) -> int:
    """How many of a file's first outputs are inputs. It does not say, so they must fit those that eager torch wrote."""
    count = len(task.written_inputs)
    if not count or method.metadata.num_outputs() != count + len(task.outputs):
        return 0
    for place, shape in enumerate(task.written_inputs.values()):
        bounds = method.metadata.output_tensor_meta(place).sizes()
        if len(bounds) != len(shape) or any(size > bound for size, bound in zip(shape, bounds)):
            return 0
    task.findings.written_inputs(task.input_labels[place] for place in task.written_inputs)
    return count


def _method(artifact: Path, task: Task) -> Any:
    if not task.uses_defaults:
        portable_lib._unsafe_reset_threadpool(task.threads)
    if task.is_lossy:
        _register_quantized_kernels()
    program = Runtime.get().load_program(artifact)
    task.kept.setdefault("programs", []).append(program)  # the method points into it
    return program.load_method("forward")


def _arrays(outputs: Any) -> Arrays:
    from .torch_runtime import to_array

    return [to_array(output) if hasattr(output, "detach") else np.asarray(output) for output in outputs]
