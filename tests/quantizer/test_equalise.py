"""Equalising moves factors between layers, and must leave the function as it was."""

import numpy as np

from edgeq.formats.tflite.builder import GraphBuilder
from edgeq.kernels.channels import Channels
from edgeq.kernels.weights import Weights
from edgeq.quantizer.methods.equalise import equalise
from edgeq.quantizer.network import Kind, Network, Node
from tests.quantizing import quantize
from tests.tiny_models import bias, weights

SIZE = 16
UNEVEN = np.geomspace(0.005, 1, SIZE, dtype=np.float32)


def test_the_rows_of_a_square_table_are_not_taken_for_channels(tmp_path):
    net, rng = GraphBuilder(), np.random.default_rng(0)
    table = weights(rng, SIZE, SIZE) * UNEVEN
    rows = net.add("EMBEDDING_LOOKUP", [net.input("x", (8,), "int32"), table], (8, SIZE))
    model = net.model(y=net.dense(rows, weights(rng, SIZE, SIZE), bias(rng, SIZE)))
    samples = {"x": rng.integers(SIZE, size=(48, 8), dtype=np.int32)}
    assert quantize(tmp_path, model, "int8", samples, min_quality=0).worst_db() > 30


def test_a_transposed_convolution_is_equalised_though_its_size_is_computed(tmp_path):
    net, rng = GraphBuilder(), np.random.default_rng(0)
    image, size = net.input("x", (1, 4, 4, SIZE)), net.input("size", (4,), "int32")
    uneven = net.conv(image, weights(rng, SIZE, 1, 1, SIZE) * UNEVEN[:, None, None, None], 0 * UNEVEN)
    operands = [size, weights(rng, SIZE, 3, 3, SIZE) / UNEVEN, uneven, bias(rng, SIZE)]
    y = net.add("TRANSPOSE_CONV", operands, image.shape, "TransposeConvOptions", StrideW=1, StrideH=1)
    samples = {
        "x": rng.uniform(-1, 1, (48, *image.shape)).astype(np.float32),
        "size": np.tile(np.int32(image.shape), (48, 1)),
    }
    assert quantize(tmp_path, net.model(y=y), "int8", samples, min_quality=0).worst_db() > 25


def test_a_layer_that_only_adds_a_scaled_input_keeps_its_weights():
    rng = np.random.default_rng(0)
    first = Weights(weights(rng, SIZE, SIZE) / UNEVEN, channels=SIZE)
    second = Weights(weights(rng, SIZE, SIZE) / UNEVEN, channels=SIZE, is_shared=True)
    nodes = (
        Node("first", Kind.DENSE, ("x",), ("inner",), first),
        Node("second", Kind.DENSE, ("inner", "x"), ("y",), second),  # as ONNX's Gemm adds its third input
    )
    shapes = dict.fromkeys(("x", "inner", "y"), (1, SIZE))
    network = Network(nodes, ("x",), ("y",), shapes, frozenset(shapes), scalable=("x",))
    channels = Channels.empty(shapes["x"])
    for half in (0, 1):
        channels.record(rng.normal(size=(64, SIZE)).astype(np.float32) * UNEVEN, half, 0.5, False)
    found = equalise(network, dict.fromkeys(shapes, channels), 8, trust=1)
    assert list(found.scaled) == ["x"] and list(found.weights) == ["first"]
