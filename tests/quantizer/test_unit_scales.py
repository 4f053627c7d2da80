from dataclasses import replace

import numpy as np
import pytest

from edgeq.formats.tflite.builder import GraphBuilder
from edgeq.quantizer.tflite import float_graph
from edgeq.quantizer.tflite.graph.operators import RELU, RELU6, fused_activation
from edgeq.quantizer.tflite.lowering.unit_scales import with_unit_scales
from tests.quantizing import quantize, run
from tests.tiny_models import bias, weights


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_unit_scales_save_bytes_and_change_no_answer(tmp_path, monkeypatch, precision):
    rng, net = np.random.default_rng(0), GraphBuilder()
    x = net.input("x", (1, 6, 6, 64))
    for activation in ("relu6", "relu", None, "relu6"):
        x = net.conv(x, weights(rng, 64, 1, 1, 64, gain=8), bias(rng, 64), activation=activation)
    model, data = net.model(y=x), {"x": rng.uniform(-1, 1, (48, 6, 6, 64))}
    options = {"effort": "fast", "strict": True, "min_quality": 0}
    shared = quantize(tmp_path, model, precision, data, **options)
    monkeypatch.setattr(float_graph, "with_unit_scales", lambda graph: graph)
    plain = quantize(tmp_path, model, precision, data, **options)
    assert shared.path.stat().st_size <= plain.path.stat().st_size - 2 * 64 * 4
    (got,), (wanted,) = (run(result.path, data) for result in (shared, plain))
    assert np.mean(got != wanted) < 0.001  # a scale's last bit can tip a tie


@pytest.mark.parametrize(("growth", "activation"), [(1, RELU), (2, RELU6)])
def test_a_relu6_becomes_a_relu_only_where_the_codes_end_at_6(tmp_path, monkeypatch, growth, activation):
    rng, net = np.random.default_rng(0), GraphBuilder()
    x = net.conv(net.input("x", (1, 6, 6, 64)), weights(rng, 64, 1, 1, 64, gain=8), bias(rng, 64), 1, "relu6")
    model = net.model(y=net.conv(x, weights(rng, 64, 3, 3, 64), bias(rng, 64)))
    monkeypatch.setattr(float_graph, "with_unit_scales", lambda graph: graph)
    graph = quantize(tmp_path, model, "int8", effort="fast", strict=True, min_quality=0).model.main
    between = graph.operators[1].outputs[0]
    grid = replace(between.quantization, scale=between.quantization.scale * growth)
    graph = with_unit_scales(graph.substituted({between: replace(between, quantization=grid)}))
    assert fused_activation(graph.operators[1]) == activation
