"""Two ways to make a traced graph int8: computing in it, which is quick, and only storing it, which is exact."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from framework.interop.onnx.graph_file import serialize
from framework.interop.onnx.runtime import Graph
from framework.models.storage import quantized

_SMALLEST_MATRIX = 4096
_FEWEST_INPUTS = 32  # a narrower layer reads the waveform, and gains nothing
_RELABELLING = ("Reshape", "Identity")


def compute_in_int8(model: onnx.ModelProto, parameters: set[str], inputs: Sequence[np.ndarray]) -> onnx.ModelProto:
    """Dense layers multiply in int8, with a scale for each output and each frame. The rest is stored in it.

    The ``inputs`` show how the values that each layer reads are spread.
    """
    samples, normalized, nodes = _dense_inputs(model, inputs), _normalized(model.graph), []
    graph, constants = _copy(model), _Constants(model.graph)
    for node in model.graph.node:
        options = {option.name: helper.get_attribute_value(option) for option in node.attribute}
        is_dense = node.op_type == "Gemm" and options.get("transB") and not options.get("transA")
        is_plain = options.get("alpha", 1) == options.get("beta", 1) == 1
        weight = constants.value(node.input[1]) if is_dense and is_plain else None
        if node.op_type == "Gelu":  # a quarter quicker, and off by far less than the rounding
            nodes.append(helper.make_node("Gelu", node.input, node.output, approximate="tanh"))
        elif weight is None or weight.size < _SMALLEST_MATRIX or weight.shape[1] < _FEWEST_INPUTS:
            nodes.append(node)
        else:
            nodes += _integer_product(node, weight, samples[node.input[0]], node.input[0] in normalized, graph.graph)
    _set_nodes(graph.graph, nodes)
    return store_in_int8(graph, parameters)


def store_in_int8(model: onnx.ModelProto, parameters: set[str]) -> onnx.ModelProto:
    """Rounds as a bundled model's file does, so its weights come out unchanged. A runtime expands them on loading."""
    graph, nodes = _copy(model), []
    for tensor in list(graph.graph.initializer):
        name = tensor.name
        weights = {name: torch.tensor(numpy_helper.to_array(tensor))} if name in parameters else {}
        if len(stored := quantized(weights)) > len(weights):
            integers, scale = stored.values()
            tensor.CopyFrom(numpy_helper.from_array(integers.numpy(), f"{name}:int8"))
            graph.graph.initializer.append(numpy_helper.from_array(scale.numpy(), f"{name}:scale"))
            nodes.append(helper.make_node("Cast", [f"{name}:int8"], [f"{name}:float"], to=TensorProto.FLOAT))
            nodes.append(helper.make_node("Mul", [f"{name}:float", f"{name}:scale"], [name]))
    _set_nodes(graph.graph, [*nodes, *model.graph.node])
    return graph


def safe_integers(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(outputs, inputs) floats to int8 and (outputs,) scales.

    Without VNNI, x86 adds each two neighbouring products of a uint8 and an int8 in 16 bits, and clips the sum. So
    no two neighbours may add up to more than 128. That costs about half a bit, where 7-bit weights cost a whole one.
    """
    pairs = np.add.reduceat(weight, np.arange(0, weight.shape[1], 2), axis=1)
    scale = np.maximum(np.abs(weight).max(axis=1), np.abs(pairs).max(axis=1)).clip(min=1e-12) / 127
    return np.round(weight / scale[:, None]).astype(np.int8), scale.astype(np.float32)


def _normalized(graph: onnx.GraphProto) -> set[str]:
    """The values that come straight from a layer norm."""
    names: set[str] = set()
    for node in graph.node:
        if node.op_type == "LayerNormalization" or (node.op_type in _RELABELLING and node.input[0] in names):
            names.add(node.output[0])
    return names


def _dense_inputs(model: onnx.ModelProto, inputs: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """A (frames, inputs) sample of what each dense layer reads."""
    names = sorted({node.input[0] for node in model.graph.node if node.op_type == "Gemm"})
    own_outputs = len(model.graph.output)
    # Added and taken off again, since a copy of a large model would take gigabytes.
    model.graph.output.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names)
    probe = serialize(model, "probe")
    del model.graph.output[own_outputs:]
    return dict(zip(names, Graph(probe, "the new graph").run(inputs)[own_outputs:], strict=True))


def zero_point(sample: np.ndarray) -> int:
    """The uint8 that stands for 0. An activation's output is hardly ever far below 0, so it gains from a low one."""

    def bits_lost(zero: int) -> float:
        return np.log2(np.maximum(sample.max(axis=1) / (255 - zero), sample.min(axis=1) / -zero) + 1e-12).mean()

    return min((128, 32), key=bits_lost)


def _integer_product(
    gemm: onnx.NodeProto, weight: np.ndarray, sample: np.ndarray, is_normalized: bool, graph: onnx.GraphProto
) -> list[onnx.NodeProto]:
    """Each frame has its own scale. With one for the clip, wav2vec2's convolutions round quiet speech away."""
    (x, _, *bias), (out,) = filter(None, gemm.input), gemm.output
    nodes: list[onnx.NodeProto] = []

    def constant(name: str, value: np.ndarray) -> str:
        graph.initializer.append(numpy_helper.from_array(value, f"{out}:{name}"))
        return f"{out}:{name}"

    def op(kind: str, *inputs: str, **options: Any) -> str:
        nodes.append(helper.make_node(kind, inputs, [f"{out}:{len(nodes)}"], **options))
        return nodes[-1].output[0]

    if is_normalized:
        # A few outsized channels would set every frame's scale, so the weights take on half of their excess.
        peaks = np.abs(sample).max(axis=0)
        excess = np.sqrt((peaks / (np.median(peaks) + 1e-12)).clip(min=1), dtype=np.float32)
        x, weight = op("Mul", x, constant("evening", 1 / excess)), weight * excess
    integers, weight_scale = safe_integers(weight)
    zero = 128 if is_normalized else zero_point(sample)
    across, origin = constant("across", np.array([1])), constant("origin", np.array(zero, np.uint8))
    scales_that_fit = [
        op("Div", op(kind, x, across, keepdims=0), constant(kind, np.array(steps, np.float32)))
        for kind, steps in (("ReduceMax", 255 - zero), ("ReduceMin", -zero))
    ]
    scale = op("Max", *scales_that_fit, constant("least", np.array(1e-14, np.float32)))
    rounded = op("QuantizeLinear", x, scale, op("Expand", origin, op("Shape", scale)), axis=0)
    product = op("MatMulInteger", rounded, constant("weight", integers.T.copy()), origin)
    # ONNX Runtime converts to float inside the product's kernel only if it finds one scale for the input here, and
    # not a constant. That scale is 1, since any that came from the other rows would change how a row is rounded.
    one = op("Sign", op("Cast", op("Size", scale), to=TensorProto.FLOAT))
    product = op("Mul", op("Cast", product, to=TensorProto.FLOAT), op("Mul", one, constant("scale", weight_scale)))
    product = op("Mul", product, op("Unsqueeze", scale, across))
    if bias:
        op("Add", product, *bias)
    nodes[-1].output[0] = out
    return nodes


class _Constants:
    """Works out values that do not depend on the input, such as a weight that is reshaped or summed from parts."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.tensors = {tensor.name: tensor for tensor in graph.initializer}
        self.makers: dict[str, onnx.NodeProto] = {}
        for node in graph.node:
            if all(name in self.tensors or name in self.makers for name in filter(None, node.input)):
                self.makers |= dict.fromkeys(node.output, node)

    def value(self, name: str) -> np.ndarray | None:
        if name in self.tensors:
            return numpy_helper.to_array(self.tensors[name])
        if (node := self.makers.get(name)) is None:
            return None
        inputs = {name: self.value(name) for name in filter(None, node.input)}
        return ReferenceEvaluator(node).run([name], inputs)[0]  # type: ignore[index]


def _copy(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


def _set_nodes(graph: onnx.GraphProto, nodes: list[onnx.NodeProto]) -> None:
    """Keep those of the nodes, and of the graph's tensors, that an output depends on."""
    needed, kept = {output.name for output in graph.output}, []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            kept.append(node)
            needed.update(_inputs(node))
    graph.ClearField("node")
    graph.node.extend(reversed(kept))
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in needed:
            del graph.initializer[index]


def _inputs(node: onnx.NodeProto) -> list[str]:
    """With what the bodies of its loops and branches read."""
    return [*node.input, *(name for option in node.attribute for inner in option.g.node for name in _inputs(inner))]
