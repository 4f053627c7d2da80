"""Read a .tflite file. Constants stay views of the mapped file, so reading costs no memory."""

from __future__ import annotations

import math
import mmap
import struct
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
import tflite
from numpy.typing import NDArray

from edgeq.errors import InputError
from edgeq.files import require_file
from edgeq.formats.tflite import schema
from edgeq.formats.tflite.graph import DTYPES, Graph, Model, Operator, Quantization, Signature, Tensor
from edgeq.formats.tflite.packed_files import read_packed_files
from edgeq.formats.tflite.sparse import densify
from edgeq.kernels.packing import unpack

MAX_MODEL_BYTES = 2**31 - 1  # a flatbuffer's own limit
MAX_ENTRIES = 200_000  # tensors, operators, their operands and signature entries together
MAX_RANK = 16
MAX_TENSOR_ELEMENTS = 2**31 - 1
MAX_SPARSE_EXPANSION = 200
MAX_NAME_CHARACTERS = 80

_DAMAGE = (struct.error, IndexError, KeyError, ValueError, TypeError, AttributeError, OverflowError)


def is_tflite(head: bytes) -> bool:
    return head[4:8] == schema.IDENTIFIER


def read_model(path: Path) -> Model:
    if require_file(path, MAX_MODEL_BYTES) == 0:
        raise InputError(f"{path}: is empty. Copy or export the model again.")
    with path.open("rb") as file:
        return parse_model(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), str(path))


def parse_model(content: bytes | mmap.mmap, origin: str) -> Model:
    if not is_tflite(content[:8]):
        raise InputError(f"{origin}: is not a TFLite model. Pass a .tflite file.")
    try:
        return _Reader(content, origin).model()
    except InputError:
        raise
    except schema.UnknownToSchema as error:
        raise InputError(
            f"{origin}: uses {error} that this edgeq does not know and would lose. "
            "Upgrade edgeq, or export the model with an older converter."
        ) from None
    except _DAMAGE:
        raise InputError(f"{origin}: the model is cut short or damaged. Copy or export it again.") from None


class _Reader:
    def __init__(self, content: bytes | mmap.mmap, origin: str) -> None:
        self._content, self._origin = content, origin
        self._root = tflite.Model.GetRootAs(content, 0)
        self._names = Counter[str]()  # of operators, so that each gets one of its own
        self._entries = 0
        self._expanded_bytes = 0

    def model(self) -> Model:
        root = self._root
        schema.refuse_unknown_fields(root._tab, "Model")
        subgraphs = self._items(root, "Subgraphs")
        if not subgraphs:
            raise ValueError("no subgraph")
        return Model(
            graphs=tuple(map(self._graph, subgraphs)),
            signatures=tuple(self._signature(s, subgraphs) for s in self._items(root, "SignatureDefs")),
            metadata=tuple(
                (self._text(entry.Name()), self._copy(self._buffer(entry.Buffer())))
                for entry in self._items(root, "Metadata")
            ),
            packed_files=read_packed_files(self._content, self._origin),
            description=self._text(root.Description()),
            mapping=self._content if isinstance(self._content, mmap.mmap) else None,
        )

    def _length(self, table: Any, vector: str) -> int:
        length: int = getattr(table, f"{vector}Length")()
        if length > len(self._content):
            raise ValueError("a vector is longer than the file")
        self._entries += length
        if self._entries > MAX_ENTRIES:
            raise InputError(
                f"{self._origin}: has more tensors and operators than the limit of {MAX_ENTRIES:,}. "
                "Split the model."
            )
        return length

    def _items(self, table: Any, vector: str) -> list[Any]:
        return [getattr(table, vector)(n) for n in range(self._length(table, vector))]

    def _numbers(self, table: Any, vector: str) -> list[int]:
        return getattr(table, f"{vector}AsNumpy")().tolist() if self._length(table, vector) else []

    def _expand(self, size_bytes: int) -> None:
        self._expanded_bytes += size_bytes
        if self._expanded_bytes > min(MAX_SPARSE_EXPANSION * len(self._content), MAX_MODEL_BYTES):
            raise InputError(
                f"{self._origin}: expands past the limit of {MAX_SPARSE_EXPANSION} times its size. "
                "Export it with dense weights."
            )

    def _text(self, raw: bytes | None) -> str:
        self._expand(len(raw or b""))  # many entries may point at one long string
        return (raw or b"").decode(errors="surrogateescape")

    def _copy(self, raw: NDArray[Any]) -> bytes:
        self._expand(raw.nbytes)
        return raw.tobytes()

    def _buffer(self, index: int) -> NDArray[np.uint8]:
        if index >= max(self._root.BuffersLength(), 1):
            raise IndexError(index)
        buffer = self._root.Buffers(index) if self._root.BuffersLength() else None
        if buffer and buffer.Offset() > 1:
            return np.frombuffer(self._content, np.uint8, buffer.Size(), buffer.Offset())
        return buffer.DataAsNumpy() if buffer and buffer.DataLength() else np.empty(0, np.uint8)

    def _graph(self, subgraph: Any) -> Graph:
        schema.refuse_unknown_fields(subgraph._tab, "SubGraph")
        tensors = {
            n: self._tensor(table, subgraph) for n, table in enumerate(self._items(subgraph, "Tensors"))
        }
        operators, names = [], self._names
        for table in self._items(subgraph, "Operators"):
            operator = self._operator(table, tensors)
            if operator.kind == "DENSIFY":  # its input was expanded as it was read
                tensors[table.Outputs(0)] = operator.operands[0]
                continue
            # Converters join the names of all that they fused with ';'.
            stem = operator.outputs[0].name.partition(";")[0] if operator.outputs else ""
            stem = "".join(filter(str.isprintable, stem[-MAX_NAME_CHARACTERS:])).replace("#", "_")
            stem = stem or operator.kind.lower()
            names[stem] += 1
            operators.append(replace(operator, name=f"{stem}#{names[stem]}" if names[stem] > 1 else stem))
        inputs = tuple(tensors[index] for index in self._numbers(subgraph, "Inputs"))
        outputs = tuple(tensors[index] for index in self._numbers(subgraph, "Outputs"))
        if not all(0 <= tensor.port().scale < math.inf for tensor in (*inputs, *outputs)):
            raise ValueError("a port's scale is negative or no number")
        return Graph(tuple(operators), inputs, outputs, self._text(subgraph.Name()))

    def _tensor(self, table: Any, subgraph: Any) -> Tensor:
        schema.refuse_unknown_fields(table._tab, "Tensor")
        if table.Type() not in schema.TYPE_NAMES or table.VariantTensorsLength():
            raise schema.UnknownToSchema("a tensor type")
        kind = schema.TYPE_NAMES[table.Type()]
        if max(table.ShapeLength(), table.ShapeSignatureLength()) > MAX_RANK:
            raise ValueError("impossible rank")
        shape = tuple(table.ShapeAsNumpy().tolist()) if table.ShapeLength() else ()
        if min(shape, default=0) < 0 or math.prod(shape) > MAX_TENSOR_ELEMENTS:
            raise ValueError("impossible shape")
        return Tensor(
            self._text(table.Name()),
            kind,
            shape,
            self._data(table, kind, shape),
            self._quantization(table.Quantization(), subgraph, shape),
            tuple(table.ShapeSignatureAsNumpy().tolist()) if table.ShapeSignatureLength() else None,
            table.IsVariable(),
            table.HasRank(),
        )

    def _data(self, table: Any, kind: str, shape: tuple[int, ...]) -> NDArray[Any] | None:
        raw, count = self._buffer(table.Buffer()), math.prod(shape)
        if not raw.size or kind not in DTYPES:
            return raw if raw.size else None
        if kind == "int4":
            self._expand(count)
            return unpack(raw, 4, count, signed=True).reshape(shape)
        if table.Sparsity() is not None:
            self._expand(count * DTYPES[kind].itemsize)
            return densify(raw.view(DTYPES[kind]), shape, table.Sparsity())
        return raw.view(DTYPES[kind]).reshape(shape)

    def _quantization(self, table: Any, subgraph: Any, shape: tuple[int, ...]) -> Quantization | None:
        if table is None:
            return None
        if table.DetailsType() == schema.BLOCKWISE_DETAILS:
            details, int32 = table.Details(), flatbuffers.number_types.Int32Flags
            scales, zero_points, size = (details.GetSlot(schema.vtable_offset(n), 0, int32) for n in range(3))
            if zero_points >= 0 or size <= 0:
                raise schema.UnknownToSchema("a form of blockwise quantization")
            scale = self._buffer(subgraph.Tensors(scales).Buffer()).view(np.float16).astype(np.float32)
            self._expand(scale.nbytes)
            return Quantization(scale.reshape(shape[0], shape[-1] // size), np.zeros(1, np.int64), 0, size)
        if table.DetailsType():
            raise schema.UnknownToSchema("a form of quantization")
        if not table.ScaleLength():
            return None
        scale, axis = table.ScaleAsNumpy(), table.QuantizedDimension() if len(shape) > 1 else 0
        if len(scale) > 1 and shape[axis] != len(scale):
            raise ValueError("scales do not match the shape")
        zero_point = table.ZeroPointAsNumpy() if table.ZeroPointLength() else np.zeros(1, np.int64)
        return Quantization(scale, np.broadcast_to(zero_point, scale.shape), axis)

    def _operator(self, table: Any, tensors: dict[int, Tensor]) -> Operator:
        schema.refuse_unknown_fields(table._tab, "Operator")
        if table.OpcodeIndex() >= self._root.OperatorCodesLength():
            raise IndexError(table.OpcodeIndex())
        code = self._root.OperatorCodes(table.OpcodeIndex())
        options_table, options = _options(table)
        self._expand(sum(len(value) for value in options.values() if isinstance(value, bytes)))
        custom_options = None
        if table.LargeCustomOptionsOffset() > 1:
            size, offset = table.LargeCustomOptionsSize(), table.LargeCustomOptionsOffset()
            custom_options = self._copy(np.frombuffer(self._content, np.uint8, size, offset))
        elif table.CustomOptionsLength():
            custom_options = self._copy(table.CustomOptionsAsNumpy())
        return Operator(
            schema.operator_kind(code),
            tuple(None if index == -1 else tensors[index] for index in self._numbers(table, "Inputs")),
            tuple(tensors[index] for index in self._numbers(table, "Outputs")),
            options_table,
            options,
            code.Version(),
            custom_code=self._text(code.CustomCode()) or None,
            custom_options=custom_options,
            intermediates=tuple(tensors[index] for index in self._numbers(table, "Intermediates")),
            mutating_inputs=bytes(self._numbers(table, "MutatingVariableInputs")) or None,
        )

    def _signature(self, table: Any, subgraphs: list[Any]) -> Signature:
        def entries(side: str) -> tuple[tuple[str, int], ...]:
            ports = self._numbers(subgraphs[table.SubgraphIndex()], side)
            first_at = {tensor: at for at, tensor in reversed(list(enumerate(ports)))}
            return tuple((self._text(e.Name()), first_at[e.TensorIndex()]) for e in self._items(table, side))

        return Signature(
            self._text(table.SignatureKey()), table.SubgraphIndex(), entries("Inputs"), entries("Outputs")
        )


def _options(operator: Any) -> tuple[str | None, dict[str, float | bytes]]:
    for union, tables in zip(("BuiltinOptions", "BuiltinOptions2"), schema.OPTION_TABLES, strict=True):
        code, table = getattr(operator, f"{union}Type")(), getattr(operator, union)()
        if code and table is not None:
            if code not in tables:
                raise schema.UnknownToSchema("operator options")
            return tables[code], schema.read_options(table, tables[code])
    return None, {}
