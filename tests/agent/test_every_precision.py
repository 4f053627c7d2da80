"""Quantize and decide. .ci/tflite-runtime and .ci/arm run this on the other runtime and the other CPU."""

import numpy as np
import pytest

from edgeq.card import PRECISIONS
from edgeq.cli.main import main
from edgeq.runtime.interpreter import Session
from tests.devices import Device
from tests.tiny_models import images, write_classifier, write_samples


@pytest.mark.slow
def test_each_precision_is_right_or_refused_and_pressure_moves_the_link(tmp_path):
    device, source = Device(tmp_path), write_classifier(tmp_path / "model.tflite")
    config = ["--config", str(device.config)]
    asked = [word for precision in PRECISIONS for word in ("-p", precision)]
    assert (
        main(["add", "m", str(source), "--data", str(write_samples(tmp_path / "x.npz")), *asked, *config])
        == 0
    )
    cards, refused = device.cards(), device.model()["refused"]
    assert {"int8", "dynamic", "fp16"} <= set(cards) and set(PRECISIONS) <= {*cards, *refused}

    def answers(path):
        session = Session(path)
        return np.concatenate([session.run([x[None]])[0] for x in images(32, seed=9)])

    expected = answers(source)
    for name in cards:
        assert main(["pin", "m", name, *config]) == 0
        assert np.abs(answers(device.current()) - expected).mean() < 0.03, name

    assert main(["unpin", "m", *config]) == 0 and device.variant() == "float"
    device.sense(celsius=85)
    assert main(["run", "--once", *config]) == 0
    assert cards[device.model()["active"]]["cpu_ms"] <= cards["float"]["cpu_ms"]
    device.sense(celsius=45, available_kb=40_000)
    assert main(["run", "--once", *config]) == 0
    assert "of memory is available" in device.model()["reason"]
