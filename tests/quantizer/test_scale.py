"""--scale: the same ports, and the same answers, from a smaller inner resolution."""

import numpy as np
import pytest

import edgeq
from edgeq.errors import TargetError
from edgeq.formats.tflite.builder import GraphBuilder
from edgeq.formats.tflite.reader import read_model
from edgeq.quantizer.backends import open_model
from tests.tiny_models import bias, save, weights

SIDE, CELL = 64, 8
RAMP = np.linspace(-1, 1, SIDE)
SLOPES = np.random.default_rng(0).uniform(-0.5, 0.5, (3, 24, 1, 1, 3))
PICTURES = (SLOPES[0] + SLOPES[1] * RAMP[:, None, None] + SLOPES[2] * RAMP[:, None]).astype(np.float32)


def features(net, rng):
    x = net.conv(
        net.input("image", (1, SIDE, SIDE, 3)), weights(rng, 16, 1, 1, 3), bias(rng, 16), activation="relu"
    )
    return net.conv(x, weights(rng, 16, 1, 1, 16), bias(rng, 16), activation="relu")


def classifier():
    net, rng = GraphBuilder(), np.random.default_rng(0)
    x = net.conv(features(net, rng), weights(rng, 16, 3, 3, 16), bias(rng, 16), stride=8)
    return net.model(y=net.softmax(net.dense(net.global_mean(x), weights(rng, 5, 16), bias(rng, 5))))


def segmenter():
    net, rng = GraphBuilder(), np.random.default_rng(0)
    return net.model(y=net.conv(features(net, rng), weights(rng, 5, 1, 1, 16), bias(rng, 5)))


@pytest.mark.parametrize("model", [classifier, segmenter])
def test_the_convolutions_run_smaller_behind_the_same_ports(tmp_path, model):
    source, recipe = save(model(), tmp_path / "source.tflite"), tmp_path / "recipe.yaml"
    options = {"data": PICTURES, "min_quality": 0.85}  # the random segmenter keeps 0.88 of grey ramps
    result = edgeq.quantize(
        source, tmp_path / "out", precision="int8", scale=0.75, save_recipe=recipe, **options
    )
    assert result.quality >= 0.9
    before, after = open_model(source), open_model(result.path)
    assert (after.inputs, after.outputs) == (before.inputs, before.outputs)
    assert (
        max(op.outputs[0].shape[1] for op in read_model(result.path).main.operators if op.kind == "CONV_2D")
        == 48
    )
    wanted, got = (edgeq.Model(path)(PICTURES[:1]) for path in (source, result.path))
    assert np.linalg.norm(wanted - got) < 0.1 * np.linalg.norm(wanted)
    assert edgeq.quantize(source, recipe=recipe, **options).content == result.path.read_bytes()


def test_a_detectors_boxes_come_back_in_the_pictures_own_coordinates(tmp_path):
    """Rows of centre, size, objectness and one class, as YOLOv5 ends."""
    net, cells = GraphBuilder(), SIDE // CELL
    kernel = np.zeros((6, CELL, CELL, 3), np.float32)
    kernel[4, ..., 0] = 20 / CELL**2
    logits = net.conv(net.input("image", (1, SIDE, SIDE, 3)), kernel, np.float32([0, 0, 0, 0, -10, 9]), CELL)
    rows = net.add("RESHAPE", [logits, np.int32([1, cells**2, 6])], (1, cells**2, 6))
    squashed = net.add("LOGISTIC", [rows], rows.shape)
    offsets = np.zeros(rows.shape, np.float32)
    offsets[0, :, :2] = np.indices((cells, cells))[::-1].reshape(2, -1).T
    moved = net.add("ADD", [squashed, offsets], rows.shape, "AddOptions")
    units = np.float32([1 / cells, 1 / cells, 0.5, 0.5, 1, 1])
    source = save(net.model(y=net.add("MUL", [moved, units], rows.shape, "MulOptions")), tmp_path / "source")
    pictures = np.random.default_rng(0).uniform(0, 0.01, (16, SIDE, SIDE, 3)).astype(np.float32)
    pictures[:, 48:, 16:32, 0] = 1
    result = edgeq.quantize(
        source, tmp_path / "out", precision="fp16", data=pictures, scale=0.5, task="boxes", min_quality=0
    )
    (found,) = edgeq.Model(result.path)(pictures[:1])
    assert found[found[:, 4] > 0.5][:, :2].tolist() == [pytest.approx([0.375, 0.875], abs=0.005)]


def test_a_model_with_no_picture_says_why_it_cannot_shrink(tmp_path):
    net, rng = GraphBuilder(), np.random.default_rng(0)
    source = save(
        net.model(y=net.dense(net.input("x", (1, 32)), weights(rng, 32, 32), None)), tmp_path / "source"
    )
    with pytest.raises(TargetError, match="no convolution on a picture"):
        edgeq.quantize(source, precision="dynamic", scale=0.85)
