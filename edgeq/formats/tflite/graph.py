"""The graph that every pass works on. Tensors and operators are immutable and compared by identity."""

from __future__ import annotations

import math
import mmap
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from zipfile import ZipInfo

import numpy as np
from numpy.typing import NDArray

from edgeq.formats.port import Port

# int4 is held unpacked. A type that is not here, such as a string, is carried as its raw bytes.
DTYPES: dict[str, np.dtype[Any]] = {np.dtype(code).name: np.dtype(code) for code in "efdFD?bhiqBHIQ"}
DTYPES["int4"] = np.dtype(np.int8)


@dataclass(frozen=True, eq=False)
class Quantization:
    scale: NDArray[np.float32]  # one, one per slice of `axis`, or rows × groups when `group_size` is set
    zero_point: NDArray[np.int64]
    axis: int = 0
    group_size: int = 0

    @classmethod
    def single(cls, scale: float, zero_point: int = 0) -> Quantization:
        return cls(np.array([scale], np.float32), np.array([zero_point], np.int64))


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    type: str
    shape: tuple[int, ...]
    data: NDArray[Any] | None = field(default=None, repr=False)
    quantization: Quantization | None = None
    shape_signature: tuple[int, ...] | None = None
    is_variable: bool = False
    has_rank: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def values(self) -> NDArray[Any]:
        assert self.data is not None, "only a constant has values"
        return self.data

    @property
    def stored_bytes(self) -> int:
        if self.data is None:
            return 0
        return (self.size + 1) // 2 if self.type == "int4" else self.data.nbytes

    @property
    def free_axes(self) -> tuple[int, ...]:
        """The axes, other than the batch, whose size is set at run time."""
        signature = (self.shape_signature or ())[: len(self.shape)]
        return tuple(
            axis for axis, size in enumerate(signature) if size < 0 and (axis or len(signature) == 1)
        )

    @property
    def is_float_activation(self) -> bool:
        return self.type == "float32" and self.data is None and not self.is_variable

    def port(self) -> Port:
        dtype = DTYPES.get(self.type, np.dtype(object))
        port = Port(self.name, self.shape, dtype, free_axes=self.free_axes)
        if self.quantization is None or dtype.kind not in "iu":
            return port
        scale, zero_point = self.quantization.scale.flat[0], self.quantization.zero_point[0]
        return replace(port, scale=float(scale), zero_point=int(zero_point))


def constant(values: NDArray[Any]) -> Tensor:
    return Tensor("", values.dtype.name, values.shape, values)


@dataclass(frozen=True, eq=False)
class Operator:
    kind: str  # a builtin's name, or "CUSTOM"
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    options_table: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)  # by the schema's names; defaults left out
    version: int = 1
    name: str = ""  # unique in its model; recipes and reports use it
    custom_code: str | None = None
    custom_options: bytes | None = field(default=None, repr=False)
    intermediates: tuple[Tensor, ...] = ()
    mutating_inputs: bytes | None = None

    @property
    def label(self) -> str:
        return self.custom_code or self.kind

    @property
    def operands(self) -> list[Tensor]:
        return [tensor for tensor in self.inputs if tensor is not None]

    def input(self, position: int | None) -> Tensor | None:
        return self.inputs[position] if position is not None and position < len(self.inputs) else None

    def with_inputs(self, changes: Mapping[int, Tensor | None]) -> Operator:
        return replace(self, inputs=tuple(changes.get(n, tensor) for n, tensor in enumerate(self.inputs)))

    def with_options(self, **changes: Any) -> Operator:
        return replace(self, options={**self.options, **changes})


@dataclass(frozen=True, eq=False)
class Graph:
    operators: tuple[Operator, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    name: str = ""

    @cached_property
    def producers(self) -> dict[Tensor, Operator]:
        return {tensor: operator for operator in self.operators for tensor in operator.outputs}

    @cached_property
    def consumers(self) -> Mapping[Tensor, list[Operator]]:
        consumers = defaultdict(list)
        for operator in self.operators:
            for tensor in operator.operands:
                consumers[tensor].append(operator)
        return consumers

    @cached_property
    def tensors(self) -> list[Tensor]:
        used = (t for op in self.operators for t in (*op.operands, *op.outputs, *op.intermediates))
        return list(dict.fromkeys((*self.inputs, *used, *self.outputs)))

    @property
    def has_state(self) -> bool:
        """Whether an answer depends on the calls before it."""
        assigns = any(operator.kind == "ASSIGN_VARIABLE" for operator in self.operators)
        return assigns or any(tensor.is_variable for tensor in self.tensors)

    def sole_consumer(self, tensor: Tensor) -> Operator | None:
        consumers = self.consumers[tensor]
        return consumers[0] if len(consumers) == 1 and tensor not in self.outputs else None

    def with_operators(self, operators: Iterable[Operator]) -> Graph:
        return replace(self, operators=tuple(operators))

    def substituted(self, changes: Mapping[Tensor, Tensor]) -> Graph:
        """The graph with tensors swapped wherever an operator reads or writes them."""
        return self.with_operators(
            replace(
                operator,
                inputs=tuple(tensor and changes.get(tensor, tensor) for tensor in operator.inputs),
                outputs=tuple(changes.get(tensor, tensor) for tensor in operator.outputs),
            )
            for operator in self.operators
        )


@dataclass(frozen=True)
class Signature:
    key: str
    graph: int
    inputs: tuple[tuple[str, int], ...]  # a name, and a position among the graph's ports
    outputs: tuple[tuple[str, int], ...]


@dataclass(frozen=True, eq=False)
class Model:
    graphs: tuple[Graph, ...]
    signatures: tuple[Signature, ...] = ()
    metadata: tuple[tuple[str, bytes], ...] = ()
    packed_files: tuple[tuple[ZipInfo, bytes], ...] = ()
    description: str = ""
    mapping: mmap.mmap | None = None  # the file that the constants are views of

    def release_pages(self) -> None:
        """Hand the file's pages back to the kernel, which reads them again if they are needed."""
        if self.mapping is not None:
            self.mapping.madvise(mmap.MADV_DONTNEED)

    @property
    def main(self) -> Graph:
        return self.graphs[0]

    def with_main(self, graph: Graph) -> Model:
        return replace(self, graphs=(graph, *self.graphs[1:]))

    def scratch(self, graph: Graph) -> Model:
        """A throwaway model around `graph`, which may call this one's other subgraphs."""
        return Model((graph, *self.graphs[1:]), mapping=self.mapping)

    def input_ports(self, graph: int = 0) -> tuple[Port, ...]:
        """A graph's inputs, which also answer to their names in its signatures."""
        named = [entry for each in self.signatures if each.graph == graph for entry in each.inputs]
        return _ports(self.graphs[graph].inputs, named)

    def output_ports(self, graph: int = 0) -> tuple[Port, ...]:
        named = [entry for each in self.signatures if each.graph == graph for entry in each.outputs]
        return _ports(self.graphs[graph].outputs, named)


def _ports(tensors: tuple[Tensor, ...], named: list[tuple[str, int]]) -> tuple[Port, ...]:
    return tuple(
        replace(tensor.port(), aliases=tuple(name for name, at in named if at == position))
        for position, tensor in enumerate(tensors)
    )
