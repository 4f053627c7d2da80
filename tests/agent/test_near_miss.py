import numpy as np
import pytest

from edgeq.formats.tflite.builder import GraphBuilder
from tests.tiny_models import bias, dense_rows, save, weights


def regressor():
    """Its int8 is off by about 1%."""
    rng, net = np.random.default_rng(0), GraphBuilder()
    x = net.input("x", (1, 96))
    for _ in range(6):
        x = net.dense(x, weights(rng, 96, 96), bias(rng, 96))
    return net.model(y=x)


@pytest.mark.slow
def test_an_int8_that_just_misses_the_target_gets_a_rung_beside_it_that_holds_it(device, tmp_path):
    source = save(regressor(), tmp_path / "regressor.tflite")
    np.savez(samples := tmp_path / "rows.npz", x=dense_rows(200))

    def estimates(name, target):
        device.set_profile(f"target_quality: {target}", precisions="int8", prefer="efficiency")
        device.json("add", name, source, "--data", samples, "--effort", "normal")
        return {key: card["estimated_quality"] for key, card in device.cards(name).items()}

    assert "mixed8_16" not in estimates("easy", 0.95)
    found = estimates("hard", 0.995)
    assert found["int8"] < 0.995 <= found["mixed8_16"]
