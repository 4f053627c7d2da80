"""Kinds of model that break quantizers. The floor is off, so that raising layers cannot hide a fault."""

from dataclasses import replace

import numpy as np
import pytest

from edgeq.errors import TargetError
from edgeq.formats.tflite.builder import GraphBuilder
from edgeq.formats.tflite.graph import constant
from edgeq.quantizer.tflite.lowering.selftest import SelfTest
from edgeq.runtime.backends import XNNPACK
from edgeq.runtime.interpreter import Session
from edgeq.runtime.runner import delegated_share
from tests.quantizing import quantize, random_samples, run
from tests.tiny_models import bias, weights

SIZE = 16


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def dense(net, rng, x, gain=1.0, shift=0.0, activation=None):
    return net.dense(
        x, weights(rng, SIZE, x.shape[-1], gain=gain), bias(rng, SIZE) * gain + shift, activation
    )


def assert_sound(folder, model, samples=None, **options):
    result = quantize(folder, model, "int8", samples, min_quality=0, **options)
    assert result.weight_types() == {"int8"}
    assert result.worst_db() > 24
    return result


@pytest.mark.parametrize("reshaped", [False, True])
def test_scores_joined_to_boxes_survive(tmp_path, rng, reshaped):
    net = GraphBuilder()
    x = net.input("x", (4, SIZE))
    parts = [dense(net, rng, x, gain=300), net.add("LOGISTIC", [dense(net, rng, x)], x.shape)]
    joined = net.add("CONCATENATION", parts, (4, 2 * SIZE), "ConcatenationOptions", Axis=1)
    outputs = {"joined": joined}  # as an output, it cannot take the range of the scores alone
    if reshaped:  # a later layer reads the scores alone
        begin, size = np.array([0, SIZE], np.int32), np.array([4, SIZE], np.int32)
        outputs["y"] = dense(net, rng, net.add("SLICE", [joined, begin, size], (4, SIZE)))
    assert_sound(tmp_path, net.model(**outputs))


@pytest.mark.parametrize("mask_value", [-1e4, -1e9, -3e38, -np.inf])
def test_an_attention_mask_does_not_take_the_range(tmp_path, rng, mask_value):
    net = GraphBuilder()
    x = net.input("x", (8, SIZE))
    q, k, v = (dense(net, rng, x, gain=0.6) for _ in range(3))
    scores = net.add("BATCH_MATMUL", [q, k], (8, 8), "BatchMatMulOptions", AdjY=True)
    mask = np.triu(np.full((8, 8), mask_value, np.float32), 1)
    attention = net.softmax(net.add("ADD", [scores, mask], (8, 8), "AddOptions"))
    mixed = net.add("BATCH_MATMUL", [attention, v], x.shape, "BatchMatMulOptions")
    assert_sound(tmp_path, net.model(y=dense(net, rng, mixed)))


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("size", [0.0, 1e-12])
def test_a_dead_channel_keeps_its_bias(tmp_path, rng, size, strict):
    net, matrix = GraphBuilder(), weights(rng, SIZE, SIZE)
    matrix[3] *= size
    y = net.dense(net.input("x", (1, SIZE)), matrix, np.full(SIZE, 2, np.float32))
    assert_sound(tmp_path, net.model(y=y), strict=strict)


@pytest.mark.parametrize("kind", ["ADD", "SUB", "MUL"])
@pytest.mark.parametrize("gain", [1e-6, 1.0, 1e5])
def test_a_silent_branch_gives_legal_scales(tmp_path, rng, kind, gain):
    net = GraphBuilder()
    x = net.input("x", (1, SIZE))
    silent, live = dense(net, rng, x, shift=-100, activation="relu"), dense(net, rng, x, gain)
    joined = net.add(kind, [live, silent], x.shape, f"{kind.title()}Options")
    y = net.add("ADD", [joined, live], x.shape, "AddOptions")
    path = assert_sound(tmp_path, net.model(y=y), strict=True).path
    # XNNPACK leaves an operator with illegal scales to the slow kernels, which still answer rightly.
    assert delegated_share(Session(path), path.read_bytes(), XNNPACK) == 1


def test_branches_that_cancel_give_legal_scales(tmp_path, rng):
    net = GraphBuilder()
    x = dense(net, rng, net.input("x", (1, SIZE)), gain=1000)
    nothing = net.add("SUB", [x, x], x.shape, "SubOptions")
    assert_sound(tmp_path, net.model(y=dense(net, rng, nothing)), strict=True)


def test_a_layer_norm_keeps_its_small_variances(tmp_path, rng):
    net = GraphBuilder()
    x = net.dense(net.input("x", (1, SIZE)), weights(rng, SIZE, SIZE), None)
    square = net.add("MUL", [x, x], x.shape, "MulOptions")
    variance = net.add("MEAN", [square, np.array([1], np.int32)], (1, 1), "ReducerOptions", KeepDims=True)
    normal = net.add("MUL", [x, net.add("RSQRT", [variance], (1, 1))], x.shape, "MulOptions")
    model = net.model(y=dense(net, rng, normal))
    samples = {"x": random_samples(model)["x"] * np.geomspace(0.1, 1, 48, dtype=np.float32)[:, None, None]}
    assert_sound(tmp_path, model, samples)


def test_shared_weights_are_stored_once_and_a_shared_bias_for_each_scale(tmp_path, rng):
    net, matrix, offset = GraphBuilder(), constant(weights(rng, 64, 64)), constant(bias(rng, 64))
    x = net.input("x", (1, 64))
    for _ in range(3):
        x = net.add("FULLY_CONNECTED", [x, matrix, offset], x.shape, "FullyConnectedOptions")
    result = assert_sound(tmp_path, net.model(y=x))
    assert result.path.stat().st_size < 2 * matrix.size


def test_a_product_with_a_constant_matrix_gets_per_channel_weights(tmp_path, rng):
    net = GraphBuilder()
    matrix = weights(rng, SIZE, 24) * np.geomspace(0.1, 1, 24, dtype=np.float32)
    y = net.add("BATCH_MATMUL", [net.input("x", (1, 5, SIZE)), matrix], (1, 5, 24), "BatchMatMulOptions")
    assert "FULLY_CONNECTED" in assert_sound(tmp_path, net.model(y=y)).kinds


def test_a_model_with_free_sizes_is_calibrated_at_the_samples_size(tmp_path, rng):
    net = GraphBuilder()
    x = net.conv(net.input("x", (1, 1, 1, 8)), weights(rng, 8, 3, 3, 8), bias(rng, 8), activation="relu")
    model = net.model(y=net.conv(x, weights(rng, 8, 3, 3, 8), bias(rng, 8)))
    free = {t: replace(t, shape_signature=(1, -1, -1, 8)) for t in model.main.tensors if t.data is None}
    graph = replace(
        model.main.substituted(free),
        inputs=(free[model.main.inputs[0]],),
        outputs=(free[model.main.outputs[0]],),
    )
    samples = {"x": rng.uniform(-1, 1, (24, 6, 5, 8))}
    result = quantize(tmp_path, model.with_main(graph), "int8", samples, min_quality=0)
    assert result.outcome.card.quality > 0.96
    assert result.model.main.inputs[0].shape_signature == (1, -1, -1, 8)


def test_a_form_that_the_self_test_rejects_is_never_written(tmp_path, rng, monkeypatch):
    monkeypatch.setattr(SelfTest, "runs", lambda self, kind, layer: layer.form != "int8/dynamic")
    net = GraphBuilder()
    result = quantize(tmp_path, net.model(y=dense(net, rng, net.input("x", (1, SIZE)))), "dynamic")
    (operator,) = result.model.main.operators
    assert (operator.inputs[1].quantization.scale.size, operator.version) == (1, 9)


def test_per_channel_dynamic_weights_carry_the_version_that_old_runtimes_refuse(tmp_path, rng):
    net = GraphBuilder()
    result = quantize(tmp_path, net.model(y=dense(net, rng, net.input("x", (1, SIZE)))), "dynamic")
    (operator,) = result.model.main.operators
    assert (operator.inputs[1].quantization.scale.size, operator.version) == (SIZE, 12)


def test_a_dilated_convolution_whose_stored_batch_is_a_placeholder_is_rounded(tmp_path, rng):
    net, block, edges = GraphBuilder(), np.array([2, 1], np.int32), np.zeros((2, 2), np.int32)
    x = net.add("SPACE_TO_BATCH_ND", [net.input("x", (1, 8, 2, 8)), block, edges], (1, 4, 2, 8))
    x = net.conv(x, weights(rng, 8, 3, 3, 8), bias(rng, 8))
    x = net.add("BATCH_TO_SPACE_ND", [x, block, edges], (1, 8, 2, 8))
    result = quantize(
        tmp_path,
        net.model(y=net.conv(x, weights(rng, 8, 3, 3, 8), bias(rng, 8))),
        "int8",
        strict=True,
        min_quality=0,
    )
    assert result.weight_types() == {"int8"}
    assert result.worst_db() > 30


def test_a_prediction_far_from_zero_is_not_left_stuck_at_its_mean(tmp_path, rng):
    net = GraphBuilder()
    x = dense(net, rng, net.input("x", (1, SIZE)), activation="relu")
    model = net.model(y=net.dense(x, weights(rng, 2, SIZE), np.array([1000, 900], np.float32)))
    with pytest.raises(TargetError, match="under the floor"):
        quantize(tmp_path, model, "int8", strict=True)
    result = quantize(tmp_path, model, "int8")
    (wanted,), (got,) = (run(path, result.samples) for path in (result.source, result.path))
    assert np.all(np.square(got - wanted).mean(0) < 0.1 * wanted.var(0))


def test_strict_warns_of_an_operator_that_stays_float(tmp_path, rng):
    net = GraphBuilder()
    x = net.add("SIN", [dense(net, rng, net.input("x", (1, SIZE)))], (1, SIZE))
    model = net.model(y=dense(net, rng, x))
    assert "Warning: SIN still compute" in quantize(tmp_path, model, "int8", strict=True).notes
    assert "Warning" not in quantize(tmp_path, model, "int8").notes


@pytest.mark.parametrize(("target", "missed"), [(0.9999, True), (0.5, False)])
def test_a_target_out_of_reach_is_said_to_be_missed(tmp_path, rng, target, missed):
    net = GraphBuilder()
    model = net.model(y=dense(net, rng, net.input("x", (1, SIZE))))
    result = quantize(tmp_path, model, "mixed4_8", target_quality=target, min_quality=0)
    assert ("misses the target" in result.notes) == missed


def test_a_quality_just_under_the_target_is_said_to_be_unsure(tmp_path, rng):
    net = GraphBuilder()
    model = net.model(y=dense(net, rng, net.input("x", (1, SIZE))))
    first = quantize(tmp_path, model, "mixed4_8", target_quality=0.9999, min_quality=0)
    target = (first.outcome.card.quality + first.outcome.card.quality_high) / 2
    result = quantize(tmp_path, first.source, "mixed4_8", rules=first.recipe, target_quality=target)
    assert "too few to be sure" in result.notes and "misses the target" not in result.notes
