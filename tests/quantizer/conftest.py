from dataclasses import replace

import pytest

from edgeq.quantizer import optional
from edgeq.quantizer.efforts import EFFORT
from edgeq.quantizer.tflite import tuning
from edgeq.runtime.interpreter import ModelRefused


@pytest.fixture(autouse=True)
def brief_timing(monkeypatch):
    """No test here depends on a latency: none waits for a steady one, and the usual rewrites always win."""
    monkeypatch.setattr(tuning, "CLEARLY_FASTER", 0.0)
    for name, effort in EFFORT.items():
        monkeypatch.setitem(EFFORT, name, replace(effort, timing_s=0.0))


@pytest.fixture(autouse=True)
def passes_may_not_crash(monkeypatch):
    monkeypatch.setattr(optional, "SURVIVED", ModelRefused)
