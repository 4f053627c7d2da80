import numpy as np
import pytest

from edgeq.formats.tflite.builder import GraphBuilder
from edgeq.quantizer.tflite import float_graph
from tests.quantizing import quantize, run
from tests.tiny_models import bias, weights


@pytest.mark.parametrize("precision", ["int8", "int4"])
@pytest.mark.parametrize("samples", [3, 48], ids=["a range widened past 6", "a range that ends at 6"])
def test_unit_scales_save_bytes_and_change_no_answer(tmp_path, monkeypatch, precision, samples):
    rng, net = np.random.default_rng(0), GraphBuilder()
    x = net.input("x", (1, 6, 6, 64))
    for activation in ("relu6", "relu", None, "relu6"):
        x = net.conv(x, weights(rng, 64, 1, 1, 64, gain=8), bias(rng, 64), activation=activation)
    model, data = net.model(y=x), {"x": rng.uniform(-1, 1, (samples, 6, 6, 64))}
    options = {"effort": "fast", "strict": True, "min_quality": 0}
    shared = quantize(tmp_path, model, precision, data, **options)
    monkeypatch.setattr(float_graph, "with_unit_scales", lambda graph: graph)
    plain = quantize(tmp_path, model, precision, data, **options)
    assert shared.path.stat().st_size <= plain.path.stat().st_size - 2 * 64 * 4
    (got,), (wanted,) = (run(result.path, data) for result in (shared, plain))
    assert np.mean(got != wanted) < 0.001  # a scale's last bit can tip a tie
