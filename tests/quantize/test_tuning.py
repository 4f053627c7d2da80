import pytest

from edgeq.quantize.planning import tuning
from edgeq.quantize.verify import Reference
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
