from dataclasses import replace

import pytest

from edgeq.quantizer.efforts import EFFORT
from edgeq.quantizer.tflite import tuning


@pytest.fixture(autouse=True)
def brief_timing(monkeypatch):
    """No test here depends on a latency: none waits for a steady one, and the usual rewrites always win."""
    monkeypatch.setattr(tuning, "CLEARLY_FASTER", 0.0)
    for name, effort in EFFORT.items():
        monkeypatch.setitem(EFFORT, name, replace(effort, timing_s=0.0))
