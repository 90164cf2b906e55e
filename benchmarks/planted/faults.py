"""Faults that converters really make, each as an edit to one node of an ONNX graph."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
from onnx import helper, numpy_helper


class Graph:
    def __init__(self, model: Any, value_on_example: Callable[[str], np.ndarray]) -> None:
        self.nodes = list(model.graph.node)
        self.value_on_example = value_on_example
        self._initializers = model.graph.initializer
        self._constants = {tensor.name: tensor for tensor in self._initializers}

    def of_type(self, *types: str) -> list[Any]:
        return [node for node in self.nodes if node.op_type in types]

    def layers(self, place: int = 1) -> list[Any]:
        """The layers with a constant at this place among their inputs: 1 for the weight, and 2 for the bias."""
        nodes = self.of_type("Conv", "ConvTranspose", "Gemm", "MatMul")
        return [node for node in nodes if len(node.input) > place and node.input[place] in self._constants]

    def constant(self, node: Any, place: int) -> np.ndarray:
        return np.array(numpy_helper.to_array(self._constants[node.input[place]]))

    def feed(self, node: Any, place: int, values: np.ndarray) -> None:
        self._initializers.append(numpy_helper.from_array(np.ascontiguousarray(values), "planted"))
        node.input[place] = "planted"


def attribute(node: Any, name: str) -> Any:
    return next((helper.get_attribute_value(one) for one in node.attribute if one.name == name), None)


def set_attributes(node: Any, **values: Any) -> None:
    """Sets a node's attributes. None removes one."""
    kept = [one for one in node.attribute if one.name not in values]
    del node.attribute[:]
    node.attribute.extend(kept + [helper.make_attribute(k, v) for k, v in values.items() if v is not None])


def zero_layer(graph: Graph, node: Any) -> None:
    graph.feed(node, 1, np.zeros_like(graph.constant(node, 1)))


def swap_channels(graph: Graph, node: Any) -> None:
    weight, axis = graph.constant(node, 1), 1 if node.op_type in ("MatMul", "ConvTranspose") else 0
    order = np.arange(weight.shape[axis])
    order[[0, -1]] = order[[-1, 0]]
    graph.feed(node, 1, np.take(weight, order, axis))


def scale_weights(graph: Graph, node: Any) -> None:
    graph.feed(node, 1, graph.constant(node, 1) * np.float32(1.05))


def transpose_kernel(graph: Graph, node: Any) -> None:
    graph.feed(node, 1, graph.constant(node, 1).swapaxes(2, 3))


def drop_bias(graph: Graph, node: Any) -> None:
    graph.feed(node, 2, np.zeros_like(graph.constant(node, 2)))


def pad_one_side(graph: Graph, node: Any) -> None:
    top, left, bottom, right = attribute(node, "pads")
    set_attributes(node, pads=[0, 0, top + bottom, left + right])


def change_epsilon(graph: Graph, node: Any) -> None:
    set_attributes(node, epsilon=0.1)


def change_resize_mode(graph: Graph, node: Any) -> None:
    set_attributes(node, mode="nearest" if attribute(node, "mode") == b"linear" else "linear")


def freeze_branch(graph: Graph, node: Any) -> None:
    graph.feed(node, 0, graph.value_on_example(node.input[0]))


def change_activation(graph: Graph, node: Any) -> None:
    node.op_type = {"Relu": "Elu", "Sigmoid": "HardSigmoid", "Erf": "Tanh"}[node.op_type]


def average_in_place_of_max(graph: Graph, node: Any) -> None:
    node.op_type = "AveragePool"
    set_attributes(node, dilations=None, storage_order=None)


def change_softmax_axis(graph: Graph, node: Any) -> None:
    set_attributes(node, axis=-2)


def _square_kernels(graph: Graph) -> list[Any]:
    shapes = ((node, graph.constant(node, 1).shape) for node in graph.layers() if node.op_type == "Conv")
    return [node for node, shape in shapes if shape[2] == shape[3] > 1]


def _joins(graph: Graph) -> list[Any]:
    """The nodes at which a layer's result meets another branch."""
    computed = {
        name for node in graph.of_type("Conv", "Relu", "Resize", "Mul", "LayerNormalization") for name in node.output
    }
    return [node for node in graph.of_type("Add", "Concat") if node.input[0] in computed]


# For each kind, the nodes that it can be planted in, and how.
FAULTS: dict[str, tuple[Callable[[Graph], list[Any]], Callable[[Graph, Any], None]]] = {
    "zeroed-layer": (Graph.layers, zero_layer),
    "swapped-channels": (Graph.layers, swap_channels),
    "scaled-weights": (Graph.layers, scale_weights),
    "transposed-kernel": (_square_kernels, transpose_kernel),
    "dropped-bias": (lambda graph: graph.layers(2), drop_bias),
    "padding": (lambda graph: [node for node in graph.of_type("Conv") if any(attribute(node, "pads"))], pad_one_side),
    "epsilon": (lambda graph: graph.of_type("LayerNormalization", "BatchNormalization"), change_epsilon),
    "resize-mode": (lambda graph: graph.of_type("Resize"), change_resize_mode),
    "frozen-branch": (_joins, freeze_branch),
    "activation": (lambda graph: graph.of_type("Relu", "Sigmoid", "Erf"), change_activation),
    "pooling": (lambda graph: graph.of_type("MaxPool"), average_in_place_of_max),
    "softmax-axis": (lambda graph: graph.of_type("Softmax"), change_softmax_axis),
}
