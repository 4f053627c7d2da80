"""A model's signatures joined into one graph, so that every pass sees them all, and taken apart again.

The graphs that operators call, such as a loop's body, stay graphs of their own.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from edgeq.formats.port import Port
from edgeq.formats.tflite.graph import Graph, Model, Tensor

WEIGHT_TYPES = ("float32", "float16", "int8", "uint8", "int4")
FEWEST_WEIGHTS = 64


def is_weights(tensor: Tensor) -> bool:
    is_matrix = len(tensor.shape) > 1 and tensor.size >= FEWEST_WEIGHTS
    return is_matrix and tensor.data is not None and tensor.type in WEIGHT_TYPES


def _called(model: Model, index: int) -> list[int]:
    """The graphs that one calls, directly or not."""
    found = [index]
    for caller in found:
        for operator in model.graphs[caller].operators:
            named = (n for key, n in operator.options.items() if key.endswith("SubgraphIndex"))
            found += [n for n in named if 0 < n < len(model.graphs) and n not in found]
    return found[1:]


def _can_join(model: Model, index: int) -> bool:
    """A signature that resets, trains or restores the model is copied as it is, and never run."""
    graph = model.graphs[index]
    reached = [graph, *(model.graphs[n] for n in _called(model, index))]
    is_numeric = all(tensor.port().dtype.kind in "fiub" for tensor in (*graph.inputs, *graph.outputs))
    has_weights = any(is_weights(tensor) for each in reached for tensor in each.tensors)
    is_builtin = not any(operator.custom_code for each in reached for operator in each.operators)
    return bool(graph.inputs and graph.outputs) and is_numeric and has_weights and is_builtin


def _is_same_constant(one: Tensor, other: Tensor) -> bool:
    plain = one.quantization is None and other.quantization is None
    return plain and one.type == other.type and np.array_equal(one.values, other.values)


class Signatures:
    def __init__(self, model: Model) -> None:
        self.model = model
        others = dict.fromkeys(signature.graph for signature in model.signatures if signature.graph)
        self.indices = [0, *(index for index in others if _can_join(model, index))]
        called = (n for index in self.indices for n in _called(model, index))
        self.called = [n for n in dict.fromkeys(called) if n not in self.indices]
        self.inputs: dict[Tensor, Port] = {}
        self._shared: dict[Tensor, Tensor] = {}  # a later signature's tensor, and the earlier one that it is
        for index in self.indices:
            self._add_inputs(index)
        self.outputs = tuple(port for index in self.indices for port in model.output_ports(index))

    def _add_inputs(self, index: int) -> None:
        """Inputs of one name, shape and type get the same samples, so they are one input here."""

        def form(port: Port) -> tuple[object, ...]:
            return port.aliases[:1], port.shape, port.dtype, port.scale, port.zero_point

        earlier = {form(port): tensor for tensor, port in self.inputs.items() if port.aliases}
        for tensor, port in zip(self.model.graphs[index].inputs, self.model.input_ports(index), strict=True):
            keys = (each.key for each in self.model.signatures if each.graph == index and port.aliases)
            full_names = [f"{key}/{port.aliases[0]}" for key in keys] if len(self.indices) > 1 else []
            if twin := earlier.get(form(port)):
                self._shared[tensor], tensor, port = twin, twin, self.inputs[twin]
            self.inputs[tensor] = replace(port, aliases=(*port.aliases, *full_names))

    def _shared_weights(self) -> Iterator[tuple[Tensor, Tensor]]:
        earlier: dict[tuple[int, ...], list[Tensor]] = {}
        for index in self.indices:
            own = list(filter(is_weights, self.model.graphs[index].tensors))
            for tensor in own:
                alike = (each for each in earlier.get(tensor.shape, ()) if _is_same_constant(each, tensor))
                if twin := next(alike, None):
                    yield tensor, twin
            for tensor in own:
                earlier.setdefault(tensor.shape, []).append(tensor)

    @cached_property
    def joined(self) -> Graph:
        if len(self.indices) == 1:
            return self.model.main
        graphs = [self.model.graphs[index] for index in self.indices]
        operators = tuple(operator for graph in graphs for operator in graph.operators)
        outputs = tuple(self._shared.get(tensor, tensor) for graph in graphs for tensor in graph.outputs)
        whole = Graph(operators, tuple(self.inputs), outputs, self.model.main.name)
        return whole.substituted(self._shared | dict(self._shared_weights()))

    def inputs_of(self, index: int) -> list[int]:
        """Where a signature's inputs lie among the joined graph's."""
        positions = {tensor: n for n, tensor in enumerate(self.inputs)}
        return [positions[self._shared.get(tensor, tensor)] for tensor in self.model.graphs[index].inputs]

    def separated(self, joined: Graph, called: Mapping[int, Graph]) -> Model:
        """The model with what became of the joined graph, and of the graphs that it calls."""
        graphs, start = dict(enumerate(self.model.graphs)) | dict(called), 0
        for index in self.indices:
            source = graphs[index]
            inputs = tuple(joined.inputs[position] for position in self.inputs_of(index))
            outputs, start = joined.outputs[start : start + len(source.outputs)], start + len(source.outputs)
            part = Graph(joined.operators, inputs, outputs, source.name)
            graphs[index] = named_like(
                _only_what_is_needed(part, source) if self.indices[1:] else part, source
            )
        return replace(self.model, graphs=tuple(graphs.values()))


def _only_what_is_needed(graph: Graph, source: Graph) -> Graph:
    """The source's own operators and whatever they read, since conversions carry no name."""
    names, needed, kept = {operator.name for operator in source.operators}, set(graph.outputs), []
    for operator in reversed(graph.operators):
        if operator.name in names or not needed.isdisjoint(operator.outputs):
            needed.update(operator.operands)
            kept.append(operator)
    return graph.with_operators(reversed(kept))


def named_like(graph: Graph, source: Graph) -> Graph:
    pairs = zip((*graph.inputs, *graph.outputs), (*source.inputs, *source.outputs), strict=True)
    renamed = {port: replace(port, name=like.name) for port, like in pairs if port.name != like.name}
    inputs, outputs = (
        tuple(renamed.get(port, port) for port in ports) for ports in (graph.inputs, graph.outputs)
    )
    return replace(graph.substituted(renamed), inputs=inputs, outputs=outputs) if renamed else graph
