"""Write a .tflite file with no wasted bytes.

Equal vectors, strings, options and constants are stored once, and only ports keep their names.
The constants follow the tables, so that they are copied once and never pass through the builder.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Sequence
from typing import Any

import flatbuffers
import numpy as np
import tflite
from numpy.typing import NDArray

from edgeq.formats.tflite import schema
from edgeq.formats.tflite.graph import Graph, Model, Operator, Quantization, Signature, Tensor, constant
from edgeq.formats.tflite.packed_files import append_packed_files
from edgeq.kernels.packing import pack

ALIGNMENT = 16
SCHEMA_VERSION = 3
LARGEST_OLD_CODE = 127


def serialise(model: Model, keep_names: bool = False) -> bytes:
    content = _Writer(keep_names).write(model)
    model.release_pages()
    return append_packed_files(content, model.packed_files)


class _Writer:
    def __init__(self, keep_names: bool) -> None:
        self._keep_names = keep_names
        self._builder = flatbuffers.Builder(1 << 16)
        self._shared: dict[object, int] = {}
        self._buffers: list[NDArray[np.uint8]] = []
        self._buffers_by_head: dict[tuple[int, bytes], list[int]] = {}
        self._codes: dict[tuple[str, str | None, int], int] = {}

    def write(self, model: Model) -> bytes:
        indices = [{tensor: n for n, tensor in enumerate(graph.tensors)} for graph in model.graphs]
        graphs = [self._graph(graph, index) for graph, index in zip(model.graphs, indices, strict=True)]
        signatures = [self._signature(s, model.graphs[s.graph], indices[s.graph]) for s in model.signatures]
        metadata = [
            self._table(
                "Metadata", Name=self._string(name), Buffer=self._buffer(np.frombuffer(raw, np.uint8))
            )
            for name, raw in model.metadata
        ]
        placeholder = self._string("")
        buffers = [self._new_table("Buffer", Data=placeholder) for _ in self._buffers]
        root = self._table(
            "Model",
            Version=SCHEMA_VERSION,
            OperatorCodes=self._tables([self._code(*code) for code in self._codes]),
            Subgraphs=self._tables(graphs),
            Description=self._string(model.description),
            Buffers=self._tables([self._table("Buffer"), *buffers]),
            Metadata=self._tables(metadata) if metadata else None,
            SignatureDefs=self._tables(signatures) if signatures else None,
        )
        self._builder.Finish(root, file_identifier=schema.IDENTIFIER)
        return self._with_constants(bytearray(self._builder.Output()), buffers)

    def _with_constants(self, head: bytearray, buffer_tables: list[int]) -> bytes:
        pieces: list[Any] = [head]
        end = len(head)
        for table_from_end, raw in zip(buffer_tables, self._buffers, strict=True):
            table = flatbuffers.Table(head, len(head) - table_from_end)
            pointer = table.Pos + table.Offset(schema.vtable_offset(0))
            padding = -(end + 4) % ALIGNMENT
            struct.pack_into("<I", head, pointer, end + padding - pointer)
            pieces += [bytes(padding), struct.pack("<I", raw.size), raw]
            end += padding + 4 + raw.size
        # XNNPACK may read a little past a constant's end.
        return b"".join([*pieces, bytes(ALIGNMENT)])

    def _buffer(self, values: NDArray[Any]) -> int:
        raw = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
        alike = self._buffers_by_head.setdefault((raw.size, raw[:256].tobytes()), [])
        for index in alike:
            if np.array_equal(self._buffers[index - 1], raw):
                return index
        self._buffers.append(raw)
        alike.append(len(self._buffers))
        return len(self._buffers)

    def _new_table(self, name: str, /, **values: Any) -> int:
        getattr(tflite, f"{name}Start")(self._builder)
        for field, value in values.items():
            if value is not None:
                getattr(tflite, f"{name}Add{field}")(self._builder, value)
        return int(self._builder.EndObject())

    def _table(self, name: str, /, **values: Any) -> int:
        key = (name, *values.items())
        if key not in self._shared:
            self._shared[key] = self._new_table(name, **values)
        return self._shared[key]

    def _string(self, text: str | bytes) -> int:
        raw = text if isinstance(text, bytes) else text.encode(errors="surrogateescape")
        if raw not in self._shared:
            self._shared[raw] = self._builder.CreateString(raw)
        return self._shared[raw]

    def _vector(self, values: NDArray[Any]) -> int:
        key = (values.itemsize, values.tobytes())
        if key not in self._shared:
            self._shared[key] = self._builder.CreateNumpyVector(np.ascontiguousarray(values).reshape(-1))
        return self._shared[key]

    def _integers(self, values: Iterable[int]) -> int:
        return self._vector(np.array(list(values), np.int32))

    def _bytes(self, raw: bytes | None, item_bytes: int = 1) -> int | None:
        return None if raw is None else self._vector(np.frombuffer(raw, f"<u{item_bytes}"))

    def _tables(self, offsets: Sequence[int]) -> int:
        self._builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self._builder.PrependUOffsetTRelative(offset)
        return int(self._builder.EndVector())

    def _graph(self, graph: Graph, index: dict[Tensor, int]) -> int:
        ports = {*graph.inputs, *graph.outputs}
        ordered = list(graph.tensors)
        tensors = []
        for tensor in ordered:  # grows, as group scales are tensors of their own
            quantization = self._quantization(tensor.quantization, ordered) if tensor.quantization else None
            tensors.append(self._tensor(tensor, quantization, self._keep_names or tensor in ports))
        return self._table(
            "SubGraph",
            Tensors=self._tables(tensors),
            Inputs=self._integers(index[tensor] for tensor in graph.inputs),
            Outputs=self._integers(index[tensor] for tensor in graph.outputs),
            Operators=self._tables([self._operator(operator, index) for operator in graph.operators]),
            Name=self._string(graph.name) if graph.name else None,
        )

    def _tensor(self, tensor: Tensor, quantization: int | None, named: bool) -> int:
        data = tensor.data
        if data is not None and tensor.type == "int4":
            data = pack(data, 4)
        return self._table(
            "Tensor",
            Shape=self._integers(tensor.shape),
            Buffer=None if data is None else self._buffer(data),
            Name=self._string(tensor.name if named else ""),
            Quantization=quantization,
            ShapeSignature=self._integers(tensor.shape_signature) if tensor.shape_signature else None,
            Type=getattr(tflite.TensorType, tensor.type.upper()),
            IsVariable=tensor.is_variable,
            HasRank=tensor.has_rank,
        )

    def _quantization(self, quantization: Quantization, tensors: list[Tensor]) -> int:
        if not quantization.group_size:
            return self._table(
                "QuantizationParameters",
                Scale=self._vector(quantization.scale),
                ZeroPoint=self._vector(quantization.zero_point),
                QuantizedDimension=quantization.axis,
            )
        self._builder.StartObject(3)
        for slot, value in enumerate((len(tensors), -1, quantization.group_size)):  # -1: no zero points
            self._builder.PrependInt32Slot(slot, value, 0)
        details = self._builder.EndObject()
        tensors.append(constant(quantization.scale.astype(np.float16)))
        return self._table("QuantizationParameters", Details=details, DetailsType=schema.BLOCKWISE_DETAILS)

    def _operator(self, operator: Operator, index: dict[Tensor, int]) -> int:
        code = (operator.kind, operator.custom_code, operator.version)
        intermediates = [index[tensor] for tensor in operator.intermediates]
        return self._table(
            "Operator",
            OpcodeIndex=self._codes.setdefault(code, len(self._codes)),
            Inputs=self._integers(-1 if tensor is None else index[tensor] for tensor in operator.inputs),
            Outputs=self._integers(index[tensor] for tensor in operator.outputs),
            CustomOptions=self._bytes(operator.custom_options),
            MutatingVariableInputs=self._bytes(operator.mutating_inputs),
            Intermediates=self._integers(intermediates) if intermediates else None,
            **self._options(operator),
        )

    def _options(self, operator: Operator) -> dict[str, object]:
        if (table := operator.options_table) is None:
            return {}
        fields = {field.name: field for field in schema.fields_of(table)}
        values = {name: operator.options.get(name) for name in fields}
        values = {
            name: value
            for name, value in values.items()
            if value != fields[name].default and value is not None
        }
        for name, value in values.items():
            if isinstance(value, bytes):
                item_bytes = fields[name].item_bytes
                values[name] = self._bytes(value, item_bytes) if item_bytes else self._string(value)
        union = "BuiltinOptions" if hasattr(tflite.BuiltinOptions, table) else "BuiltinOptions2"
        return {union: self._table(table, **values), f"{union}Type": getattr(getattr(tflite, union), table)}

    def _code(self, kind: str, custom_code: str | None, version: int) -> int:
        code = schema.operator_code(kind)
        return self._table(
            "OperatorCode",
            CustomCode=self._string(custom_code) if custom_code else None,
            Version=version,
            BuiltinCode=code,
            DeprecatedBuiltinCode=min(code, LARGEST_OLD_CODE),
        )

    def _signature(self, signature: Signature, graph: Graph, index: dict[Tensor, int]) -> int:
        def entries(named: Sequence[tuple[str, int]], ports: Sequence[Tensor]) -> int:
            maps = [
                self._table("TensorMap", Name=self._string(n), TensorIndex=index[ports[at]])
                for n, at in named
            ]
            return self._tables(maps)

        return self._table(
            "SignatureDef",
            Inputs=entries(signature.inputs, graph.inputs),
            Outputs=entries(signature.outputs, graph.outputs),
            SignatureKey=self._string(signature.key),
            SubgraphIndex=signature.graph,
        )
