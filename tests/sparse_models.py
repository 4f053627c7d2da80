"""Files with a constant in TFLite's sparse layout, which edgeq reads and never writes."""

import flatbuffers
import numpy as np
import tflite

MATRIX = np.array([[1, 2, 0, 0], [0, 3, 0, 0], [0, 0, 0, 0], [0, 0, 4, 5]], np.float32)
# A level is a dense size, or segments and indices.
BY_ROWS = {"values": [1, 2, 3, 4, 5], "levels": [4, ([0, 2, 3, 3, 5], [0, 1, 1, 2, 3])], "blocked": []}
IN_BLOCKS = {"values": [1, 2, 0, 3, 0, 0, 4, 5], "levels": [2, ([0, 1, 2], [0, 1]), 2, 2], "blocked": [0, 1]}
INDEX_VECTORS = {np.int32: (1, "Int32Vector"), np.uint16: (2, "Uint16Vector"), np.uint8: (3, "Uint8Vector")}


def sparse_model(values, levels, blocked, index_type=np.int32):
    """DENSIFY, then FULLY_CONNECTED with a 4×4 matrix."""
    builder = flatbuffers.Builder(1024)

    def table(kind, **fields):
        getattr(tflite, f"{kind}Start")(builder)
        for name, value in fields.items():
            getattr(tflite, f"{kind}Add{name}")(builder, value)
        return builder.EndObject()

    def numbers(items, dtype=np.int32):
        return builder.CreateNumpyVector(np.array(items, dtype))

    def tables(*items):
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            builder.PrependUOffsetTRelative(item)
        return builder.EndVector()

    def level(stored):
        if isinstance(stored, int):
            return table("DimensionMetadata", DenseSize=stored)
        code, kind = INDEX_VECTORS[index_type]
        segments, indices = (table(kind, Values=numbers(each, index_type)) for each in stored)
        return table(
            "DimensionMetadata",
            Format=tflite.DimensionType.SPARSE_CSR,
            ArraySegmentsType=code,
            ArraySegments=segments,
            ArrayIndicesType=code,
            ArrayIndices=indices,
        )

    def tensor(name, rows, **fields):
        return table("Tensor", Name=builder.CreateString(name), Shape=numbers([rows, 4]), **fields)

    def operator_code(code):
        return table("OperatorCode", DeprecatedBuiltinCode=code, BuiltinCode=code)

    sparsity = table(
        "SparsityParameters",
        TraversalOrder=numbers(range(len(levels))),
        BlockMap=numbers(blocked),
        DimMetadata=tables(*map(level, levels)),
    )
    graph = table(
        "SubGraph",
        Tensors=tables(
            tensor("x", 1), tensor("sparse", 4, Buffer=1, Sparsity=sparsity), tensor("w", 4), tensor("y", 1)
        ),
        Inputs=numbers([0]),
        Outputs=numbers([3]),
        Operators=tables(
            table("Operator", Inputs=numbers([1]), Outputs=numbers([2])),
            table("Operator", OpcodeIndex=1, Inputs=numbers([0, 2, -1]), Outputs=numbers([3])),
        ),
    )
    kinds = (tflite.BuiltinOperator.DENSIFY, tflite.BuiltinOperator.FULLY_CONNECTED)
    data = builder.CreateByteVector(np.array(values, np.float32).tobytes())
    model = table(
        "Model",
        Version=3,
        OperatorCodes=tables(*map(operator_code, kinds)),
        Subgraphs=tables(graph),
        Buffers=tables(table("Buffer"), table("Buffer", Data=data)),
    )
    builder.Finish(model, b"TFL3")
    return bytes(builder.Output())
