from pathlib import Path

import numpy as np
import pytest

from edgeq.errors import InputError
from edgeq.kernels import ActivationQuantizer, Statistics, calibrate, dequantize

STORED = Path(__file__).parent / "stored_v1/calibration.json"
EVEN = np.random.default_rng(0).uniform(-1, 1, 4000).astype(np.float32)


def test_statistics_are_weighted_and_skip_what_is_not_finite():
    statistics = Statistics(momentum=0.5)
    statistics.update(np.array([1, 1, np.nan]), weight=2)
    statistics.update(np.array([4, 4, np.inf]))
    assert (statistics.mean, statistics.variance, statistics.skipped) == (2, 2, 2)
    assert statistics.moving_mean == 2.5
    assert statistics.percentile(60) == pytest.approx(1, abs=0.01)
    assert calibrate(statistics, "minmax") == (0, 4)


def test_each_layer_follows_its_mode_and_the_savings_are_real():
    quantizer = ActivationQuantizer("adaptive")
    for name, mode in (("wide", "int16"), ("live*", "dynamic"), ("skip", "off")):
        quantizer.configure(name, mode)
    for name, values in (("even", EVEN), ("peaked", EVEN**15), ("wide", EVEN)):
        quantizer.observe(name, values)
    quantizer.freeze()
    results = {name: quantizer.quantize(name, EVEN) for name in ("even", "peaked", "wide", "live1", "skip")}
    assert results["even"].scheme.bits < results["peaked"].scheme.bits < results["wide"].scheme.bits == 16
    assert results["skip"] is EVEN
    assert quantizer.savings.saved_bytes == sum(EVEN.nbytes - r.nbytes for r in results.values())
    assert np.abs(dequantize(quantizer.quantize("live2", EVEN * 99)) - EVEN * 99).max() < 0.4
    loaded = ActivationQuantizer.from_json(quantizer.to_json().encode("utf-16"))
    assert np.array_equal(loaded.quantize("peaked", EVEN).codes, results["peaked"].codes)


def test_an_empty_calibration_is_an_error():
    quantizer = ActivationQuantizer()
    with pytest.raises(InputError, match="Nothing has been observed"):
        quantizer.freeze()
    quantizer.observe("a", [np.nan])
    with pytest.raises(InputError, match="no finite value"):
        quantizer.freeze()


def test_the_first_stored_calibration_still_loads():
    quantizer = ActivationQuantizer.from_json(STORED.read_bytes())
    assert quantizer.quantize("relu", [0, 25.5, np.inf, np.nan]).codes.tolist() == [-128, -77, 127, -128]
    with pytest.raises(InputError, match="Upgrade edgeq"):
        ActivationQuantizer.from_json('{"version": 2}')
