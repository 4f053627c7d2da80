import numpy as np
import pytest

from edgeq.formats.tflite.builder import GraphBuilder
from edgeq.quantizer.tflite import tuning
from edgeq.quantizer.verify import Reference
from edgeq.runtime.timing import Timing
from tests.quantizing import quantize
from tests.tiny_models import classifier


@pytest.mark.parametrize(("without_ms", "kept"), [(2.0, True), (0.99, True), (0.5, False)])
def test_a_rewrite_is_dropped_only_where_the_device_is_clearly_faster_without_it(
    tmp_path, monkeypatch, without_ms, kept
):
    def played(self, models, seconds_each):
        return [Timing(ms, ms, ms) for ms in (1.0, without_ms, *[2.0] * len(models))[: len(models)]]

    monkeypatch.setattr(tuning, "CLEARLY_FASTER", 0.97)
    monkeypatch.setattr(Reference, "time", played)
    result = quantize(tmp_path, classifier(), "int8", effort="fast")
    assert result.recipe["pointwise_as_dense"] == kept
    assert result.kinds.count("FULLY_CONNECTED") == 1 + kept


def test_fast_effort_times_only_the_opening_of_a_deep_model_and_each_draft_differs(tmp_path, monkeypatch):
    rng, net = np.random.default_rng(0), GraphBuilder()
    x = net.input("x", (1, 8, 8, 3))
    for channels, side in [(3, 3), *[(32, 1)] * 8]:
        x = net.conv(x, rng.normal(0, 0.2, (32, side, side, channels)).astype("f4"), np.zeros(32, "f4"))
    timed, really_time = [], Reference.time

    def recorded(self, models, seconds_each):
        timed.append([model.content() if model.path is None else b"" for model in models])
        return really_time(self, models, seconds_each)

    monkeypatch.setattr(Reference, "time", recorded)
    result = quantize(tmp_path, net.model(y=x), "int8", effort="fast", min_quality=0)
    drafts = max(timed, key=len)
    assert len(set(drafts)) == 3
    assert max(map(len, drafts)) < result.path.stat().st_size / 2
