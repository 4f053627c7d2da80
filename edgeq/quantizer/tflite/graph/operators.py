"""What each operator allows. An operator with no row stays float."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum

from edgeq.formats.tflite.graph import Operator, Tensor

NO_ACTIVATION, RELU, RELU6 = 0, 1, 3  # the schema's fused activations
FEWEST_STORED = 256  # values; on fewer, their scales and a DEQUANTIZE cost more bytes than they save


class Role(Enum):
    WEIGHTED = "multiplies by constant weights"
    LOOKUP = "picks rows of a constant table"
    STORED = "has weights that can be stored small, and float activations"
    FREE = "has an output scale of its own"
    SAME = "has one scale on both sides"
    FIXED = "has an output scale that the runtime fixes"


@dataclass(frozen=True)
class OperatorRow:
    role: Role
    versions: Mapping[str, int]  # by form: "int8" or "int16", or "weights/activations"; absent is not allowed
    operands: tuple[int, ...] | None = (0,)  # the inputs that carry values; None is all of them
    weights: int | None = None
    bias: int | None = None
    axis: int = 0  # of the weights' output channels
    fixed: Mapping[str, tuple[float, int]] = field(default_factory=dict)  # output scale and zero point
    saturates_at: float | None = None  # beyond this the input's value makes no difference
    stored: tuple[int, ...] | None = ()  # the inputs that may hold such weights; None is all of them
    channelwise: bool = False  # f(s·x) = s·f(x) for any positive s per channel


def _versions(int8: int, int16: int | None) -> dict[str, int]:
    return {"int8": int8} | ({"int16": int16} if int16 else {})


def _free(
    int8: int, int16: int | None, operands: tuple[int, ...] = (0,), channelwise: bool = False
) -> OperatorRow:
    return OperatorRow(Role.FREE, _versions(int8, int16), operands, channelwise=channelwise)


def _same(
    int8: int, int16: int | None, operands: tuple[int, ...] | None = (0,), channelwise: bool = False
) -> OperatorRow:
    return OperatorRow(Role.SAME, _versions(int8, int16), operands, channelwise=channelwise)


def _fixed(int8: tuple[float, int], saturates_at: float | None) -> OperatorRow:
    return OperatorRow(
        Role.FIXED, _versions(2, 3), fixed={"int8": int8, "int16": (2**-15, 0)}, saturates_at=saturates_at
    )


def _stored(positions: Iterable[int] | None, hybrid: int | None = None, axis: int = 0) -> OperatorRow:
    """`hybrid` is the version whose kernel multiplies by int8 weights itself."""
    versions = {"int8/dynamic": hybrid} if hybrid else {}
    return OperatorRow(
        Role.STORED, versions, (), axis=axis, stored=None if positions is None else tuple(positions)
    )


LSTM_WEIGHTS = (*range(1, 12), 16)

ROWS: dict[str, OperatorRow] = {
    "CONV_2D": OperatorRow(
        Role.WEIGHTED,
        {"int8/int8": 3, "int8/int16": 4, "int8/dynamic": 5, "int4/int8": 7, "int4/dynamic": 7},
        weights=1,
        bias=2,
    ),
    "DEPTHWISE_CONV_2D": OperatorRow(
        Role.WEIGHTED,
        {"int8/int8": 3, "int8/int16": 5, "int8/dynamic": 6, "int4/int8": 7},
        weights=1,
        bias=2,
        axis=3,
    ),
    "TRANSPOSE_CONV": OperatorRow(Role.WEIGHTED, {"int8/int8": 3, "int8/int16": 3}, (2,), weights=1, bias=3),
    "FULLY_CONNECTED": OperatorRow(
        Role.WEIGHTED,
        {
            "int8/int8": 4,
            "int8/int16": 7,
            "int8/dynamic": 12,
            "int8/dynamic/tensor": 9,
            "int4/int8": 10,
            "int4/dynamic": 12,
            "int4/dynamic/group": 12,
        },
        weights=1,
        bias=2,
    ),
    "EMBEDDING_LOOKUP": OperatorRow(
        Role.LOOKUP, {"int8/dynamic": 4, "int8/dynamic/tensor": 3, "int4/dynamic": 4}, (), weights=1
    ),
    "CONV_3D": _stored([1], axis=4),
    "CONV_3D_TRANSPOSE": _stored([1], axis=3),
    "WHILE": _stored(None),
    "IF": _stored(None),
    "LSTM": _stored(LSTM_WEIGHTS, hybrid=4),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _stored(LSTM_WEIGHTS, hybrid=3),
    "BIDIRECTIONAL_SEQUENCE_LSTM": _stored([*LSTM_WEIGHTS, *range(18, 29), 33, *range(40, 48)], hybrid=3),
    "RNN": _stored([1, 2], hybrid=3),
    "UNIDIRECTIONAL_SEQUENCE_RNN": _stored([1, 2], hybrid=3),
    "BIDIRECTIONAL_SEQUENCE_RNN": _stored([1, 2, 5, 6, 10, 11], hybrid=3),
    "SVDF": _stored([1, 2], hybrid=4),
    "GATHER": _same(2, 4),
    "BATCH_MATMUL": _free(2, 3, (0, 1)),
    "ADD": _free(2, 3, (0, 1), channelwise=True),
    "SUB": _free(2, 5, (0, 1), channelwise=True),
    "MUL": _free(3, 4, (0, 1)),
    "SQUARED_DIFFERENCE": _free(2, None, (0, 1)),
    "MAXIMUM": _same(2, 4, (0, 1)),
    "MINIMUM": _same(2, 4, (0, 1)),
    "ABS": _free(2, 5),
    "AVERAGE_POOL_2D": _same(2, 3, channelwise=True),
    "MAX_POOL_2D": _same(2, 3, channelwise=True),
    "MEAN": _free(2, 3, channelwise=True),
    "SUM": _free(2, None),
    "REDUCE_MAX": _same(2, 3),
    "REDUCE_MIN": _same(2, 3),
    "RELU": _free(2, 3, channelwise=True),
    "RELU6": _free(2, 3),
    "RELU_N1_TO_1": _free(1, None),
    "LEAKY_RELU": _free(2, 2, channelwise=True),
    "PRELU": _free(1, None, (0, 1)),
    "HARD_SWISH": _free(1, None),
    "GELU": _free(2, None),
    "LOGISTIC": _fixed((1 / 256, -128), saturates_at=11.0),
    "TANH": _fixed((1 / 128, 0), saturates_at=5.5),
    "SOFTMAX": _fixed((1 / 256, -128), saturates_at=None),
    "RESIZE_BILINEAR": _same(2, 4, channelwise=True),
    "RESIZE_NEAREST_NEIGHBOR": _same(2, 4, channelwise=True),
    "PAD": _same(2, 3, channelwise=True),
    "PADV2": _same(2, 3, (0, 2)),
    "MIRROR_PAD": _same(2, 3, channelwise=True),
    "CONCATENATION": _same(2, 3, None),
    "PACK": _same(2, 4, None),
    "UNPACK": _same(2, 4),
    "SPLIT": _same(2, 4, (1,)),
    "SPLIT_V": _same(2, 2),
    "SLICE": _same(2, 4),
    "STRIDED_SLICE": _same(2, 2),
    "RESHAPE": _same(1, 1, channelwise=True),
    "SQUEEZE": _same(1, 1, channelwise=True),
    "EXPAND_DIMS": _same(1, 1, channelwise=True),
    "TRANSPOSE": _same(2, 5),
    "DEPTH_TO_SPACE": _same(2, None),
    "SPACE_TO_DEPTH": _same(2, None),
    "SPACE_TO_BATCH_ND": _same(2, None),
    "BATCH_TO_SPACE_ND": _same(2, None),
}

CONVERSIONS = ("QUANTIZE", "DEQUANTIZE")
RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")


def operand_positions(operator: Operator) -> tuple[int, ...]:
    operands = ROWS[operator.kind].operands
    return tuple(range(len(operator.inputs))) if operands is None else operands


def fused_activation(operator: Operator) -> int:
    return int(operator.options.get("FusedActivationFunction", NO_ACTIVATION))


def has_known_shape(operator: Operator) -> bool:
    """The operator has a row, and is wired as its row expects."""
    row = ROWS.get(operator.kind)
    if row is None or row.role is Role.STORED or not operator.outputs:
        return False
    if None in map(operator.input, operand_positions(operator)):
        return False
    if row.weights is None:
        return True
    weights, bias = operator.input(row.weights), operator.input(row.bias)
    rank = 4 if "CONV" in operator.kind else 2
    if weights is None or weights.data is None or len(weights.shape) != rank:
        return False
    plain_layout = not operator.options.get("WeightsFormat")
    return plain_layout and (bias is None or (bias.data is not None and bias.size == weights.shape[row.axis]))


def row_of(operator: Operator) -> OperatorRow | None:
    """The operator's row, if it works on float values and so can be quantized."""
    if not has_known_shape(operator):
        return None
    row = ROWS[operator.kind]
    positions = (*operand_positions(operator), row.weights, row.bias)
    tensors = [*filter(None, map(operator.input, positions)), *operator.outputs]
    return row if all(t.type == "float32" and not t.is_variable and t.size for t in tensors) else None


def stored_weights(operator: Operator) -> dict[int, Tensor]:
    """The float weights, by position, of an operator that has no kernel for integer activations."""
    row = ROWS.get(operator.kind)
    if row is None or row.role is not Role.STORED:
        return {}
    positions = range(len(operator.inputs)) if row.stored is None else row.stored
    given = {n: tensor for n in positions if (tensor := operator.input(n))}
    found = {n: t for n, t in given.items() if t.type == "float32" and t.data is not None}
    if row.stored is None:
        # A loop's first state is a constant too, usually of zeros.
        return {n: t for n, t in found.items() if t.size >= FEWEST_STORED and t.shape[1:] and t.values.any()}
    is_worthwhile = sum(tensor.size for tensor in found.values()) >= FEWEST_STORED
    return found if is_worthwhile and len(found) == len(given) else {}
