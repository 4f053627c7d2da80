"""Every row of the operator table, in every activation type that it claims, on the real runtime."""

import numpy as np
import pytest

from edgeq.formats.tflite.builder import GraphBuilder
from edgeq.quantizer.tflite.graph.operators import ROWS
from tests.layers_with_no_integer_kernel import STORED_CASES
from tests.quantizing import quantize
from tests.tiny_models import bias, weights

IMAGE = (1, 4, 4, 8)
RNG = np.random.default_rng(0)
POOL = {"StrideW": 2, "StrideH": 2, "FilterWidth": 2, "FilterHeight": 2}
PADDING = [[0, 0], [1, 1], [1, 1], [0, 0]]


def ints(values):
    return np.array(values, np.int32)


# Operands ("a" and "b" are activations), output shapes, options table, options.
CASES = {
    "CONV_2D": (
        ["a", weights(RNG, 8, 3, 3, 8), bias(RNG, 8)],
        [IMAGE],
        "Conv2DOptions",
        {"StrideW": 1, "StrideH": 1},
    ),
    "DEPTHWISE_CONV_2D": (
        ["a", weights(RNG, 1, 3, 3, 16), bias(RNG, 16)],
        [(1, 4, 4, 16)],
        "DepthwiseConv2DOptions",
        {"StrideW": 1, "StrideH": 1, "DepthMultiplier": 2, "DilationWFactor": 2},
    ),
    "TRANSPOSE_CONV": (
        [ints([1, 8, 8, 4]), weights(RNG, 4, 2, 2, 8), "a", bias(RNG, 4)],
        [(1, 8, 8, 4)],
        "TransposeConvOptions",
        {"StrideW": 2, "StrideH": 2},
    ),
    "FULLY_CONNECTED": (["a", weights(RNG, 6, 128), None], [(1, 6)], "FullyConnectedOptions", {}),
    "GATHER": (["a", ints([2, 0])], [(1, 2, 4, 8)], "GatherOptions", {"Axis": 1}),
    "BATCH_MATMUL": (["a", "b"], [(1, 4, 4, 4)], "BatchMatMulOptions", {"AdjY": True}),
    **{kind: (["a", "b"], [IMAGE], f"{kind.title()}Options", {}) for kind in ("ADD", "SUB", "MUL")},
    **{kind: (["a", "b"], [IMAGE], None, {}) for kind in ("SQUARED_DIFFERENCE", "MAXIMUM", "MINIMUM")},
    **{
        kind: (["a"], [IMAGE], None, {})
        for kind in ("ABS", "RELU", "RELU6", "RELU_N1_TO_1", "HARD_SWISH", "LOGISTIC", "TANH")
    },
    **{kind: (["a"], [(1, 2, 2, 8)], "Pool2DOptions", POOL) for kind in ("AVERAGE_POOL_2D", "MAX_POOL_2D")},
    **{
        kind: (["a", ints([1, 2])], [(1, 8)], "ReducerOptions", {})
        for kind in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")
    },
    "GELU": (["a"], [IMAGE], "GeluOptions", {}),
    "LEAKY_RELU": (["a"], [IMAGE], "LeakyReluOptions", {"Alpha": 0.2}),
    "PRELU": (["a", np.linspace(0.1, 0.5, 8, dtype=np.float32).reshape(1, 1, 8)], [IMAGE], None, {}),
    "SOFTMAX": (["a"], [IMAGE], "SoftmaxOptions", {"Beta": 1.0}),
    "RESIZE_BILINEAR": (["a", ints([8, 8])], [(1, 8, 8, 8)], "ResizeBilinearOptions", {}),
    "RESIZE_NEAREST_NEIGHBOR": (["a", ints([8, 8])], [(1, 8, 8, 8)], "ResizeNearestNeighborOptions", {}),
    "PAD": (["a", ints(PADDING)], [(1, 6, 6, 8)], None, {}),
    "PADV2": (["a", ints(PADDING), np.array([0.5], np.float32)], [(1, 6, 6, 8)], None, {}),
    "MIRROR_PAD": (["a", ints(PADDING)], [(1, 6, 6, 8)], "MirrorPadOptions", {}),
    "CONCATENATION": (["a", "b"], [(1, 4, 4, 16)], "ConcatenationOptions", {"Axis": 3}),
    "PACK": (["a", "b"], [(2, *IMAGE)], "PackOptions", {"ValuesCount": 2}),
    "UNPACK": (["a"], [(1, 4, 8)] * 4, "UnpackOptions", {"Num": 4, "Axis": 1}),
    "SPLIT": ([ints(3), "a"], [(1, 4, 4, 4)] * 2, "SplitOptions", {"NumSplits": 2}),
    "SPLIT_V": (
        ["a", ints([2, 6]), ints(3)],
        [(1, 4, 4, 2), (1, 4, 4, 6)],
        "SplitVOptions",
        {"NumSplits": 2},
    ),
    "SLICE": (["a", ints([0, 1, 1, 0]), ints([1, 2, 2, 8])], [(1, 2, 2, 8)], None, {}),
    "STRIDED_SLICE": (
        ["a", ints([0] * 4), ints(IMAGE), ints([1, 2, 2, 1])],
        [(1, 2, 2, 8)],
        "StridedSliceOptions",
        {},
    ),
    "RESHAPE": (["a", ints([1, 128])], [(1, 128)], None, {}),
    "SQUEEZE": (["a"], [(4, 4, 8)], "SqueezeOptions", {"SqueezeDims": ints([0]).tobytes()}),
    "EXPAND_DIMS": (["a", ints(0)], [(1, *IMAGE)], None, {}),
    "TRANSPOSE": (["a", ints([0, 3, 1, 2])], [(1, 8, 4, 4)], None, {}),
    "DEPTH_TO_SPACE": (["a"], [(1, 8, 8, 2)], "DepthToSpaceOptions", {"BlockSize": 2}),
    "SPACE_TO_DEPTH": (["a"], [(1, 2, 2, 32)], "SpaceToDepthOptions", {"BlockSize": 2}),
    "SPACE_TO_BATCH_ND": (["a", ints([2, 2]), ints([[0, 0], [0, 0]])], [(4, 2, 2, 8)], None, {}),
    "BATCH_TO_SPACE_ND": (["a", ints([1, 1]), ints([[1, 0], [0, 0]])], [(1, 3, 4, 8)], None, {}),
}


def test_every_row_has_a_case():
    assert {*CASES, *STORED_CASES, "EMBEDDING_LOOKUP", "WHILE", "IF"} == set(ROWS)


@pytest.mark.parametrize(
    ("kind", "type"),
    [(k, t) for k in CASES for t in ("int8", "int16") if {t, f"int8/{t}"} & set(ROWS[k].versions)],
)
def test_an_operator_runs_in_integers_and_agrees_with_float(tmp_path, kind, type):
    operands, shapes, table, options = CASES[kind]
    net = GraphBuilder()
    inputs = [net.input(x, IMAGE) if isinstance(x, str) else x for x in operands]
    outputs = net.add_many(kind, inputs, shapes, table, **options)
    model = net.model(**{f"out{n}": tensor for n, tensor in enumerate(outputs)})
    result = quantize(tmp_path, model, type, strict=True, min_quality=0)
    (operator,) = (op for op in result.model.main.operators if "QUANTIZE" not in op.kind)
    assert operator.outputs[0].type == type
    assert result.worst_db() > 30


@pytest.mark.parametrize("precision", ["dynamic", "int8", "fp16"])
@pytest.mark.parametrize("kind", STORED_CASES)
def test_an_operator_with_no_integer_kernel_still_gets_small_weights(tmp_path, kind, precision):
    result = quantize(tmp_path, STORED_CASES[kind](), precision, strict=True)
    assert result.outcome.weights == {"float16" if precision == "fp16" else "int8": 1.0}
    assert result.path.stat().st_size < (0.65 if precision == "fp16" else 0.45) * result.source.stat().st_size
    assert result.worst_db() > 28


def longs(values):
    return np.array(values, np.int64)


def reals(*shape):
    return RNG.uniform(0.5, 1.5, shape).astype(np.float32)


ONE = {"StrideW": 1, "StrideH": 1}
# Other legal forms of an operand: scalar or vector, negative axis, int32 or int64, no bias, broadcast.
FORMS = [
    *(
        (kind, ["a", axes], shape, "ReducerOptions", {})
        for kind in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")
        for axes, shape in [
            (ints(1), (1, 4, 8)),
            (ints(-1), (1, 4, 4)),
            (ints([-3, -2]), (1, 8)),
            (ints([1, 1, 2]), (1, 8)),
        ]
    ),
    ("MEAN", ["a", ints(3)], (1, 4, 4, 1), "ReducerOptions", {"KeepDims": True}),
    *(
        (kind, operands, IMAGE, f"{kind.title()}Options", {})
        for kind in ("ADD", "SUB", "MUL")
        for constant in (reals(), reals(8), reals(1, 4, 1, 1))
        for operands in (["a", constant], [constant, "a"])
    ),
    *((kind, ["a", reals()], IMAGE, None, {}) for kind in ("MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE")),
    ("PRELU", ["a", reals()], IMAGE, None, {}),
    ("ADD", ["a", "a"], IMAGE, "AddOptions", {}),
    (
        "FULLY_CONNECTED",
        ["a", weights(RNG, 6, 8), None],
        (1, 4, 4, 6),
        "FullyConnectedOptions",
        {"KeepNumDims": True},
    ),
    ("FULLY_CONNECTED", ["a", weights(RNG, 6, 8)], (16, 6), "FullyConnectedOptions", {}),
    ("TRANSPOSE_CONV", [ints(IMAGE), weights(RNG, 8, 2, 2, 8), "a"], IMAGE, "TransposeConvOptions", ONE),
    ("CONV_2D", ["a", weights(RNG, 8, 3, 3, 4), bias(RNG, 8)], IMAGE, "Conv2DOptions", ONE),
    ("BATCH_MATMUL", ["a", weights(RNG, 8, 6)], (1, 4, 4, 6), "BatchMatMulOptions", {}),
    ("BATCH_MATMUL", ["a", weights(RNG, 4, 8, 6)], (1, 4, 4, 6), "BatchMatMulOptions", {}),
    ("BATCH_MATMUL", [weights(RNG, 6, 4), "a"], (1, 4, 6, 8), "BatchMatMulOptions", {}),
    ("GATHER", ["a", longs([2, 0])], (1, 4, 4, 2), "GatherOptions", {"Axis": -1}),
    ("GATHER", ["a", ints(2)], (1, 4, 8), "GatherOptions", {"Axis": 1}),
    ("PAD", ["a", longs(PADDING)], (1, 6, 6, 8), None, {}),
    ("PAD", ["a", ints([[0, 0], [0, 0], [0, 0], [1, 1]])], (1, 4, 4, 10), None, {}),
    ("MIRROR_PAD", ["a", longs(PADDING)], (1, 6, 6, 8), "MirrorPadOptions", {}),
    ("PADV2", ["a", ints(PADDING), reals()], (1, 6, 6, 8), None, {}),
    ("CONCATENATION", ["a", reals(1, 4, 4, 2)], (1, 4, 4, 10), "ConcatenationOptions", {"Axis": -1}),
    ("SLICE", ["a", longs([0, 1, 1, 0]), longs([1, 2, -1, -1])], (1, 2, 3, 8), None, {}),
    ("SPLIT", [ints([-1]), "a"], IMAGE, "SplitOptions", {"NumSplits": 1}),
    ("EXPAND_DIMS", ["a", longs([-1])], (*IMAGE, 1), None, {}),
    ("RESHAPE", ["a", ints([-1, 8])], (16, 8), None, {}),
    ("RESHAPE", ["a"], (16, 8), "ReshapeOptions", {"NewShape": ints([16, 8]).tobytes()}),
    ("TRANSPOSE", ["a", ints([0, -1, 1, 2])], (1, 8, 4, 4), None, {}),
]


@pytest.mark.parametrize("form", FORMS, ids=[f"{form[0]}-{n}" for n, form in enumerate(FORMS)])
def test_every_form_of_an_operand_survives_every_pass_between_two_layers(tmp_path, form):
    (kind, operands, shape, table, options), net, rng = form, GraphBuilder(), np.random.default_rng(0)
    uneven = np.geomspace(0.3, 1, 8, dtype=np.float32)[:, None, None, None]  # so that equalising has work
    a = net.conv(net.input("x", IMAGE), weights(rng, 8, 1, 1, 8) * uneven, bias(rng, 8))
    y = net.add(kind, [a if isinstance(x, str) else x for x in operands], shape, table, **options)
    result = quantize(
        tmp_path, net.model(y=net.dense(y, weights(rng, 8, shape[-1]), None)), "int8", strict=True
    )
    assert "skipped" not in result.notes
    assert result.worst_db() > 25


@pytest.mark.parametrize("kind", ["GATHER", "EMBEDDING_LOOKUP"])
@pytest.mark.parametrize("precision", ["dynamic", "int8"])
def test_an_embedding_table_becomes_int8(tmp_path, kind, precision):
    net, table = GraphBuilder(), weights(RNG, 50, 16)
    tokens = net.input("tokens", (6,), "int32")
    rows = net.add(kind, [table, tokens] if kind == "GATHER" else [tokens, table], (6, 16))
    samples = {"tokens": np.random.default_rng(0).integers(50, size=(32, 6))}
    model = net.model(y=net.dense(rows, weights(RNG, 8, 16), None))
    result = quantize(tmp_path, model, precision, samples, calibrate=precision == "int8")
    assert result.weight_types() == {"int8"}
    assert result.worst_db() > 30


def test_an_operator_with_no_row_stays_float_and_is_reported(tmp_path):
    net = GraphBuilder()
    x = net.dense(net.input("x", (1, 16)), weights(RNG, 16, 16), bias(RNG, 16))
    x = net.dense(net.add("SIN", [x], x.shape), weights(RNG, 16, 16), bias(RNG, 16))
    result = quantize(tmp_path, net.model(y=x), "int8")
    assert "1 × SIN" in result.notes
    assert result.weight_types() == {"int8"}
    assert result.worst_db() > 28
