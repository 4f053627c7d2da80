"""An ONNX graph as it is being written."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from edgeq.formats.onnx import inner_graphs, names_read, nested_nodes, opset_of
from edgeq.kernels.linear import Floats
from edgeq.quantizer.onnx.draws import DRAWING, with_fixed_draws

FLOAT = onnx.TensorProto.FLOAT
MICROSOFT = "com.microsoft"  # ONNX Runtime's own operators
FEWEST_HALVED_VALUES = 64
LARGEST_HALVED_BIAS = 16.0


def halved(values: Floats) -> NDArray[Any]:
    with np.errstate(over="ignore"):
        return values.astype(np.float16)


def _store_transposes_once(graph: Any) -> None:
    """A table and the matrix that is tied to it. The runtime transposes it again on loading."""
    gathered = {node.input[0] for node in graph.node if node.op_type == "Gather"}
    for table in [
        tensor for tensor in graph.initializer if tensor.name in gathered and len(tensor.dims) == 2
    ]:
        for position, other in enumerate(graph.initializer):
            is_alike = other.data_type == table.data_type and other.dims[::-1] == table.dims[:]
            if is_alike and other.name not in gathered and _is_transpose(other, table):
                graph.node.insert(0, helper.make_node("Transpose", [table.name], [other.name]))
                del graph.initializer[position]
                break


def _is_transpose(one: Any, other: Any) -> bool:
    return np.array_equal(numpy_helper.to_array(one).T, numpy_helper.to_array(other))


class GraphWriter:
    def __init__(self, source: Any, changed: Mapping[str, Floats]) -> None:
        """`changed` replaces the source's constants of those names."""
        self.source, self.opset, self._changed = source, opset_of(source), changed
        self._initializers = {tensor.name: tensor for tensor in source.graph.initializer}
        self.nodes: list[Any] = []
        self._constants: dict[tuple[str, tuple[int, ...], bytes], Any] = {}
        self._made: dict[str, list[str]] = {}
        graph = source.graph
        taken = {name for node in nested_nodes(graph) for name in (*node.input, *node.output)}
        taken |= {each.name for each in (*graph.input, *graph.initializer)}
        self._names = (name for n in count() if (name := f"_{n:x}") not in taken)

    def name(self) -> str:
        return next(self._names)

    @contextmanager
    def writing(self, inner: Any) -> Iterator[None]:
        """Nodes added meanwhile replace an inner graph's. It sees what the outer one has made."""
        outer, self.nodes, self._made = (self.nodes, self._made), [], dict(self._made)
        yield
        del inner.node[:], inner.value_info[:]
        inner.node.extend(self.nodes)
        self.nodes, self._made = outer

    def add_many(self, kind: str, inputs: list[str], outputs: int, **attributes: Any) -> list[str]:
        """The same step on the same inputs is made once."""
        key = repr((kind, inputs, attributes))
        if key not in self._made:
            self._made[key] = [self.name() for _ in range(outputs)]
            self.nodes.append(helper.make_node(kind, inputs, self._made[key], **attributes))
        return self._made[key]

    def add(self, kind: str, *inputs: str, **attributes: Any) -> str:
        return self.add_many(kind, list(inputs), 1, **attributes)[0]

    def finish_as(self, output: str, kind: str, *inputs: str, **attributes: Any) -> None:
        self.nodes.append(helper.make_node(kind, inputs, [output], **attributes))

    def copy(self, node: Any, inputs: Mapping[int, str]) -> None:
        names = [inputs.get(position, name) for position, name in enumerate(node.input)]
        self.nodes.append(helper.make_node(node.op_type, names, node.output, domain=node.domain or None))
        self.nodes[-1].attribute.extend(node.attribute)
        # A name that edgeq made for recipes is only needed to give a node the source's draws.
        if node.name and ("#" not in node.name or node.op_type in DRAWING):
            self.nodes[-1].name = node.name

    def replace_operator(self, node: Any, kind: str, inputs: Sequence[str], without: str = "") -> None:
        """With one of ONNX Runtime's own, which takes the same attributes."""
        self.nodes.append(helper.make_node(kind, inputs, node.output, domain=MICROSOFT))
        self.nodes[-1].attribute.extend(each for each in node.attribute if each.name != without)

    def constant(self, values: NDArray[Any]) -> str:
        key = (values.dtype.str, values.shape, values.tobytes())
        if key not in self._constants:
            self._constants[key] = numpy_helper.from_array(values, self.name())
        return str(self._constants[key].name)

    def float16(self, values: Floats) -> str:
        """Stored in half the bytes; the runtime widens it once, on loading."""
        return self.add("Cast", self.constant(halved(values)), to=FLOAT)

    def halved_bias(self, name: str) -> str:
        """A vector of moderate values becomes float16. Any other operand stays as it is."""
        tensor = self._initializers.get(name)
        if not tensor or tensor.data_type != FLOAT or math.prod(tensor.dims) != max(tensor.dims, default=0):
            return name
        values = self._changed[name] if name in self._changed else numpy_helper.to_array(tensor)
        fits = values.size >= FEWEST_HALVED_VALUES and 1e-3 < np.abs(values).max() < LARGEST_HALVED_BIAS
        return self.float16(values) if fits else name

    def scales(self, values: Floats) -> str:
        """As float16 where that changes none. A silent channel's scale may be anything above zero."""
        values = np.where(values < 1e-30, np.float32(2**-14), values)
        if values.size >= FEWEST_HALVED_VALUES and np.array_equal(halved(values), values):
            return self.float16(values)
        return self.constant(values)

    def whole(self) -> bytes:
        return self._serialised(self.source.graph.input, self.source.graph.output)

    def part(self, inputs: Mapping[str, NDArray[Any]], outputs: Sequence[str]) -> bytes:
        """With other ports, and with fixed draws. Its inputs take arrays of these types and ranks."""
        given = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim)
            for name, x in inputs.items()
        ]
        return with_fixed_draws(self._serialised(given, [onnx.ValueInfoProto(name=name) for name in outputs]))

    def _serialised(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> bytes:
        source = self.source.graph
        model = onnx.ModelProto(
            **{field.name: value for field, value in self.source.ListFields() if field.name != "graph"}
        )
        graph = model.graph
        graph.name = source.name
        read = {name for node in self.nodes for name in names_read(node)}
        used = read | {port.name for port in outputs}
        # The runtime would compute a DequantizeLinear that nothing reads.
        graph.node.extend(n for n in self.nodes if n.op_type != "DequantizeLinear" or n.output[0] in used)
        for tensor in (*self._initializers.values(), *self._constants.values()):
            if tensor.name in used and tensor.name in self._changed:
                graph.initializer.append(numpy_helper.from_array(self._changed[tensor.name], tensor.name))
            elif tensor.name in used:
                graph.initializer.append(tensor)
        _store_transposes_once(graph)
        graph.input.extend(inputs)
        graph.output.extend(outputs)
        graph.sparse_initializer.extend(source.sparse_initializer)
        if MICROSOFT in {node.domain for node in nested_nodes(graph)} - {
            entry.domain for entry in model.opset_import
        }:
            model.opset_import.append(helper.make_opsetid(MICROSOFT, 1))
        if not any(map(inner_graphs, graph.node)) and not graph.sparse_initializer:
            self._shorten_names(graph)
        return bytes(model.SerializeToString())

    def _shorten_names(self, graph: Any) -> None:
        """Exporters' names for inner tensors can outweigh every scale."""
        short = {name: name for name in ("", *(port.name for port in (*graph.input, *graph.output)))}
        for node in graph.node:
            for names in (node.input, node.output):
                for position, name in enumerate(names):
                    names[position] = short[name] = short[name] if name in short else self.name()
        for tensor in graph.initializer:
            tensor.name = short.get(tensor.name, tensor.name)
