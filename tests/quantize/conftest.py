from dataclasses import replace

import pytest

from edgeq.quantize.efforts import EFFORT


@pytest.fixture(autouse=True)
def brief_timing(monkeypatch):
    """No test here depends on a latency, so none waits for a steady one."""
    for name, effort in EFFORT.items():
        monkeypatch.setitem(EFFORT, name, replace(effort, timing_s=0.0))
