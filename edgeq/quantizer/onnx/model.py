"""An ONNX model, as the pipeline sees it."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx
from onnx import helper

from edgeq.card import FLOAT
from edgeq.errors import TargetError
from edgeq.formats.exporter_metadata import with_metadata
from edgeq.formats.onnx import nested_nodes, node_names, port_of, rename
from edgeq.formats.port import Port
from edgeq.formats.samples import Hints
from edgeq.formats.samples.fitting import channel_axis
from edgeq.quantizer.description import Description, LayerRow
from edgeq.quantizer.inner_size import FINEST_STEP, inner_size
from edgeq.quantizer.model import RunnableModel, port_row
from edgeq.quantizer.onnx.draws import with_fixed_draws

RESHAPES = ("Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity")
GLOBAL_POOLS = {"GlobalAveragePool", "GlobalMaxPool", "ReduceMean"}
SQUASHING = ("Sigmoid", "Softmax", "Tanh")


class OnnxModel(RunnableModel):
    runs_on = "onnxruntime"

    def __init__(self, content: bytes, path: Path | None = None, runs_from_file: bool = False) -> None:
        """`runs_from_file` is for converted content, so that a fault in converting shows in the quality."""
        self._content, self.path, self._runs_from_file = content, path, runs_from_file

    @cached_property
    def parsed(self) -> Any:
        return onnx.load_from_string(self._content)

    def content(self) -> bytes:
        return self._content

    def loadable(self) -> bytes | Path:
        return self.path if self.path and self._runs_from_file else self._content

    @cached_property
    def inputs(self) -> tuple[Port, ...]:
        return tuple(port_of(value, self.path) for value in self.parsed.graph.input)

    @cached_property
    def outputs(self) -> tuple[Port, ...]:
        return tuple(port_of(value, self.path) for value in self.parsed.graph.output)

    @property
    def size_bytes(self) -> int:
        """Weights kept in files beside the model count too."""
        return self.path.stat().st_size if self.path and self.is_one_file else len(self._content)

    @property
    def precision(self) -> str:
        kinds, sizes = {node.op_type for node in nested_nodes(self.parsed.graph)}, self._constant_bytes()
        if "MatMulNBits" in kinds:
            return "int4"
        if sizes["int8"] + sizes["uint8"] > max(sizes["float32"], sizes["float16"]):
            return "dynamic" if "QuantizeLinear" not in kinds else "int16" if sizes["uint16"] else "int8"
        return "fp16" if sizes["float16"] > sizes["float32"] else FLOAT

    def hints(self) -> Hints:
        graph = self.parsed.graph
        heights = {tensor.name: tensor.dims[0] for tensor in graph.initializer if len(tensor.dims) > 1}
        lookups = (node for node in graph.node if node.op_type == "Gather" and node.input[0] in heights)
        rows = {node.input[1]: heights[node.input[0]] for node in lookups}
        limits = {n: rows[port.name] for n, port in enumerate(self.inputs) if port.name in rows}
        hints = Hints(classes=max(math.prod(self.outputs[0].shape), 2), index_limits=limits)
        return with_metadata(hints, {entry.key: entry.value for entry in self.parsed.metadata_props})

    def _squashing_node(self, name: str) -> Any:
        producers = {output: node for node in self.parsed.graph.node for output in node.output}
        while (node := producers.get(name)) and node.op_type in RESHAPES:
            name = node.input[0]
        return node if node and node.op_type in SQUASHING else None

    def last_operators(self) -> list[str | None]:
        nodes = (self._squashing_node(port.name) for port in self.outputs)
        return [node.op_type.lower() if node else None for node in nodes]

    @cached_property
    def _repeatable(self) -> OnnxModel | None:
        fixed = with_fixed_draws(self._content)
        return None if fixed is self._content else OnnxModel(fixed)

    def for_judging(self, unsquashed: Sequence[int] = ()) -> OnnxModel:
        repeatable = self._repeatable or self
        if not unsquashed:
            return repeatable
        model = onnx.load_from_string(repeatable.content())
        for output in (model.graph.output[position] for position in unsquashed):
            if node := self._squashing_node(output.name):
                # In the output's own shape, since a later opset flattens what enters a softmax.
                shape, values = f"{output.name}#shape", f"{output.name}#unsquashed"
                model.graph.node.append(helper.make_node("Shape", [output.name], [shape]))
                model.graph.node.append(helper.make_node("Reshape", [node.input[0], shape], [values]))
                output.name = values
        return OnnxModel(model.SerializeToString())

    def scaled(self, scale: float, boxes: tuple[int, int] | None) -> OnnxModel:
        port, kinds = self.inputs[0], {node.op_type for node in self.parsed.graph.node}
        ends_in_vectors = all(len(output.shape) <= 2 for output in self.outputs)
        if not (
            channel_axis(port) == -3 and len(port.shape) == 4 and ends_in_vectors and kinds & GLOBAL_POOLS
        ):
            raise TargetError(
                "in ONNX that needs a global pool between a picture and vectors. Leave --scale out."
            )
        if port.free_axes:
            raise TargetError("its input has no fixed size. Give it smaller pictures, and leave --scale out.")
        model, inner = onnx.load_from_string(self._content), f"{port.name}#resized"
        size = inner_size((port.shape[2], port.shape[3]), scale, FINEST_STEP, joins_sizes=False)
        # The small surplus keeps the product from being rounded down.
        factors = [1, 1, *((small + 1e-3) / side for small, side in zip(size, port.shape[2:], strict=True))]
        for name, values in (("region", []), ("factors", factors)):
            model.graph.initializer.append(
                helper.make_tensor(f"{inner}#{name}", onnx.TensorProto.FLOAT, [len(values)], values)
            )
        rename(model.graph, {port.name: inner})
        operands = [port.name, f"{inner}#region", f"{inner}#factors"]
        model.graph.node.insert(0, helper.make_node("Resize", operands, [inner], inner, mode="linear"))
        del model.graph.value_info[:]
        return OnnxModel(model.SerializeToString())

    def standing_in_for(self, main: RunnableModel) -> OnnxModel:
        assert isinstance(main, OnnxModel)
        model = onnx.load_from_string(self._content)
        pairs = zip((*self.inputs, *self.outputs), (*main.inputs, *main.outputs), strict=True)
        rename(model.graph, {own.name: theirs.name for own, theirs in pairs})
        for part, theirs in (
            (model.graph.input, main.parsed.graph.input),
            (model.graph.output, main.parsed.graph.output),
            (model.metadata_props, main.parsed.metadata_props),
        ):
            del part[:]
            part.extend(theirs)
        return OnnxModel(model.SerializeToString())

    @property
    def is_one_file(self) -> bool:
        return self.path is None or len(self._content) < 2 * self.path.stat().st_size

    def describe(self) -> Description:
        graph, constants = self.parsed.graph, self._constants()
        sizes = {name: size for name, _, size in constants}
        return Description(
            format="onnx",
            bytes=self.size_bytes,
            precision=self.precision,
            inputs=tuple(map(port_row, self.inputs)),
            outputs=tuple(map(port_row, self.outputs)),
            operators=dict(Counter(node.op_type for node in nested_nodes(graph)).most_common()),
            tensors=dict(Counter(type for _, type, _ in constants).most_common()),
            constant_bytes=dict(self._constant_bytes().most_common()),
            metadata=tuple(entry.key for entry in self.parsed.metadata_props),
            layers=tuple(
                LayerRow(name, node.op_type, sum(sizes.get(operand, 0) for operand in node.input))
                for name, node in zip(node_names(graph), nested_nodes(graph), strict=True)
            ),
        )

    def _constants(self) -> list[tuple[str, str, int]]:
        """Each one's name, type and bytes."""
        types = ((t, helper.tensor_dtype_to_np_dtype(t.data_type)) for t in self.parsed.graph.initializer)
        return [(t.name, dtype.name, math.prod(t.dims) * dtype.itemsize) for t, dtype in types]

    def _constant_bytes(self) -> Counter[str]:
        sizes: Counter[str] = Counter()
        for _, type, size in self._constants():
            sizes[type] += size
        return sizes
