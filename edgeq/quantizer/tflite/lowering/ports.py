"""--io: give a model's real-valued inputs and outputs another type."""

from __future__ import annotations

from collections.abc import Callable

from edgeq.formats.tflite.graph import Graph, Tensor
from edgeq.quantizer.tflite.graph.operators import CONVERSIONS
from edgeq.quantizer.tflite.graph.restore import conversion
from edgeq.quantizer.tflite.lowering.grids import Form
from edgeq.quantizer.tflite.lowering.lower import in_form


def _with_float_ports(graph: Graph) -> Graph:
    twins: dict[Tensor, Tensor] = {}
    kept = []
    for operator in graph.operators:
        if operator.kind in CONVERSIONS:
            source, target = operator.operands[0], operator.outputs[0]
            if source in graph.inputs and target.type == "float32" and graph.sole_consumer(source):
                twins[source] = target
                continue
            if target in graph.outputs and source.type == "float32" and not graph.consumers[target]:
                twins[target] = source
                continue
        kept.append(operator)
    inputs, outputs = (
        tuple(twins.get(port, port) for port in ports) for ports in (graph.inputs, graph.outputs)
    )
    return Graph(tuple(kept), inputs, outputs, graph.name)


def with_ports(graph: Graph, type: str, form_of: Callable[[Tensor], Form | None]) -> Graph:
    """`form_of` gives a float tensor's int8 form, or None if it was never observed."""
    graph = _with_float_ports(graph)
    if type == "float32":
        return graph
    ports: dict[Tensor, Tensor] = {}
    for tensor in (*graph.inputs, *graph.outputs):
        if tensor.is_float_activation and (form := form_of(tensor)):
            ports[tensor] = in_form(tensor, Form(type, form.scale, form.zero_point + 128 * (type == "uint8")))
    return Graph(
        (
            *(conversion(ports[tensor], tensor) for tensor in graph.inputs if tensor in ports),
            *graph.operators,
            *(conversion(t, port) for t, port in ports.items() if t not in graph.inputs),
        ),
        tuple(ports.get(tensor, tensor) for tensor in graph.inputs),
        tuple(ports.get(tensor, tensor) for tensor in graph.outputs),
        graph.name,
    )
