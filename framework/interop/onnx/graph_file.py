"""A graph as it is stored. An ONNX file holds at most 2 GB, so a larger graph's weights go into a file beside it."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from framework.utils.files import atomic_path, write_file

if TYPE_CHECKING:
    from onnx import ModelProto

DATA_SUFFIX = ".onnx.data"
_MAX_BYTES = 2_000_000_000
_FEWEST_EXTERNAL_VALUES = 1024  # shapes and axes must stay in the graph, where a runtime's shape inference reads them
_ALIGNMENT = 64


@dataclass
class GraphFile:
    """The content of ``NAME.onnx``, and any weights that it refers to as external data, in their order."""

    graph: bytes
    weights: dict[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.graph) + sum(weight.nbytes for weight in self.weights.values())

    def write(self, folder: Path, name: str) -> None:
        write_file(folder / f"{name}.onnx", self.graph)
        if self.weights:
            with atomic_path(folder / (name + DATA_SUFFIX)) as partial, partial.open("wb") as file:
                for weight in self.weights.values():
                    file.write(weight.data)
                    file.write(bytes(-weight.nbytes % _ALIGNMENT))


def serialize(model: "ModelProto", name: str) -> GraphFile:
    from onnx import TensorProto, helper, numpy_helper

    graph = model.graph
    sizes = (math.prod(t.dims) * helper.tensor_dtype_to_np_dtype(t.data_type).itemsize for t in graph.initializer)
    if sum(sizes) <= _MAX_BYTES:
        return GraphFile(model.SerializeToString())

    # A new graph, since onnx's own functions for external data empty the one that they are given.
    light = helper.make_model(
        helper.make_graph(graph.node, graph.name, graph.input, graph.output),
        ir_version=model.ir_version,
        opset_imports=model.opset_import,
        functions=model.functions,
    )
    light.metadata_props.extend(model.metadata_props)
    weights, offset = {}, 0
    for tensor in graph.initializer:
        if math.prod(tensor.dims) < _FEWEST_EXTERNAL_VALUES:
            light.graph.initializer.append(tensor)
            continue
        weights[tensor.name] = weight = numpy_helper.to_array(tensor)
        reference = light.graph.initializer.add(
            name=tensor.name, dims=tensor.dims, data_type=tensor.data_type, data_location=TensorProto.EXTERNAL
        )
        for key, value in {"location": name + DATA_SUFFIX, "offset": offset, "length": weight.nbytes}.items():
            reference.external_data.add(key=key, value=str(value))
        offset += weight.nbytes + -weight.nbytes % _ALIGNMENT
    return GraphFile(light.SerializeToString(), weights)
