import time

import pytest

from edgeq.device.power import Meter
from edgeq.runtime import energy


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(time, "sleep", lambda seconds: now.__setitem__(0, now[0] + seconds))
    return now


@pytest.mark.parametrize(("loaded_watts", "expected_mj"), [(5.0, 30.0), (2.0, None)])
def test_energy_is_net_of_the_idle_draw(clock, loaded_watts, expected_mj):
    watts = [2.0]

    def inference():
        watts[0] = loaded_watts
        clock[0] += 0.010

    assert energy.millijoules_per_call(Meter("simulated", lambda: watts[0]), inference) == expected_mj
