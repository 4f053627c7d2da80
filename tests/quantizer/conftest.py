from dataclasses import replace

import pytest

from edgeq.quantizer import costs, optional
from edgeq.quantizer.efforts import EFFORT
from edgeq.quantizer.tflite import traits
from edgeq.runtime.cpu_profile import CpuProfile
from edgeq.runtime.interpreter import ModelRefused


@pytest.fixture(autouse=True)
def brief_timing(monkeypatch):
    """No test here depends on a latency, so none waits for a steady one."""
    for name, effort in EFFORT.items():
        monkeypatch.setitem(EFFORT, name, replace(effort, timing_s=0.0))


@pytest.fixture(autouse=True)
def faster_here(monkeypatch):
    """The traits of a made-up CPU, so that plans are the same on every machine. A test may change them.

    tests/cli/test_same_file.py measures the real one.
    """
    faster = {costs.INTEGERS, traits.FLOAT_FIRST_LAYERS[3], traits.FLOAT_DEPTHWISE}
    faster |= {trait for trait in traits.TRAITS if trait.endswith(traits.as_dense(""))}
    monkeypatch.setattr(CpuProfile, "ratio", lambda self, trait: 0.5 if trait in faster else 1.0)
    return faster


@pytest.fixture(autouse=True)
def passes_may_not_crash(monkeypatch):
    monkeypatch.setattr(optional, "SURVIVED", ModelRefused)
