"""Small models and samples that tests build for themselves."""

from pathlib import Path

import numpy as np

from edgeq.formats.tflite.builder import GraphBuilder
from edgeq.formats.tflite.writer import serialise

SHAPE = (1, 12, 12, 3)
CLASSES = 4


def weights(rng, *shape, gain=1.0):
    fan_in = np.prod(shape[1:]) if shape[0] > 1 else np.prod(shape[1:-1])
    return (rng.standard_normal(shape) * gain * np.sqrt(2 / fan_in)).astype(np.float32)


def bias(rng, size):
    return (rng.standard_normal(size) * 0.05).astype(np.float32)


def save(model, path):
    Path(path).write_bytes(serialise(model, keep_names=True))
    return Path(path)


def classifier(seed=0, clip="relu6"):
    rng, net = np.random.default_rng(seed), GraphBuilder()
    x = net.conv(net.input("image", SHAPE), weights(rng, 16, 3, 3, 3), bias(rng, 16), activation="relu")
    x = net.conv(x, weights(rng, 1, 3, 3, 16), bias(rng, 16), stride=2, activation=clip, depthwise=True)
    x = net.conv(x, weights(rng, 32, 1, 1, 16), bias(rng, 32), activation="relu")
    x = net.conv(x, weights(rng, 64, 3, 3, 32), bias(rng, 64), activation="relu")
    x = net.dense(net.global_mean(x), weights(rng, CLASSES, 64, gain=2), bias(rng, CLASSES))
    return net.model(scores=net.softmax(x))


def fragile_classifier(seed=0):
    """The answer is the small difference of two huge sums, which any rounding of weights swamps."""
    rng, net = np.random.default_rng(seed), GraphBuilder()
    size = int(np.prod(SHAPE))
    x = net.input("image", SHAPE)
    huge, signal = weights(rng, CLASSES, size, gain=30_000), weights(rng, CLASSES, size, gain=10)
    sums = [net.dense(x, matrix, bias(rng, CLASSES)) for matrix in (huge + signal, huge)]
    return net.model(scores=net.softmax(net.add("SUB", sums, (1, CLASSES), "SubOptions")))


def write_classifier(path, seed=0):
    return save(classifier(seed), path)


def write_fragile_classifier(path, seed=0):
    return save(fragile_classifier(seed), path)


def images(count=64, seed=0):
    rng = np.random.default_rng(seed)
    colours = rng.uniform(-0.7, 0.7, (count, 1, 1, SHAPE[3]))
    return (colours + rng.uniform(-0.3, 0.3, (count, *SHAPE[1:]))).astype(np.float32)


def write_samples(path, count=64, seed=0):
    np.savez(path, x=images(count, seed))
    return Path(path)


def write_dense_onnx(path, hidden=128):
    import onnx

    graph = """<ir_version: 8, opset_import: ["" : 17]>
    net (float[1,96] x) => (float[1,24] y) { h = MatMul(x, first)  r = Relu(h)  y = MatMul(r, second) }"""
    rng, model = np.random.default_rng(0), onnx.parser.parse_model(graph)
    for name, shape in {"first": (96, hidden), "second": (hidden, 24)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights(rng, *shape), name))
    Path(path).write_bytes(model.SerializeToString())
    return Path(path)


def write_free_size_tflite(path):
    rng, net = np.random.default_rng(0), GraphBuilder()
    image = net.input("image", (1, 1, 1, 3))
    features = net.conv(image, weights(rng, 64, 3, 3, 3), bias(rng, 64), activation="relu")
    for tensor in (image, features):  # the builder makes only fixed sizes
        object.__setattr__(tensor, "shape_signature", (1, -1, -1, tensor.shape[-1]))
    x = net.dense(net.global_mean(features), weights(rng, CLASSES, 64, gain=2), bias(rng, CLASSES))
    return save(net.model(scores=net.softmax(x)), path)


def write_free_size_onnx(path):
    import onnx

    graph = """<ir_version: 8, opset_import: ["" : 17]>
    net (float[1,3,H,W] image) => (float[1,4] scores) {
        c = Conv(image, first)  r = Relu(c)  p = GlobalAveragePool(r)  f = Flatten(p)
        m = MatMul(f, second)  scores = Softmax(m)
    }"""
    rng, model = np.random.default_rng(0), onnx.parser.parse_model(graph)
    for name, shape in {"first": (64, 3, 3, 3), "second": (64, CLASSES)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights(rng, *shape), name))
    Path(path).write_bytes(model.SerializeToString())
    return Path(path)


def dense_rows(count, seed=0):
    return np.random.default_rng(seed).normal(size=(count, 96)).astype(np.float32)
