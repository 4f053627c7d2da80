from itertools import cycle
from types import SimpleNamespace

import pytest

from edgeq.runtime import timing


@pytest.fixture
def timed(monkeypatch):
    """Times contenders whose calls take the given seconds on a made-up clock. Gives the turns too."""
    spent = []
    clock = SimpleNamespace(perf_counter=lambda: sum(spent), process_time=lambda: sum(spent))
    monkeypatch.setattr(timing, "time", clock)

    def run(*contenders):
        calls = [lambda each=each: spent.append(next(each)) for each in map(cycle, contenders)]
        return timing.time_calls(calls, 0.05), len(spent) // len(calls) - 1

    return run


def test_slow_models_take_turns_until_their_ratio_is_sure(timed):
    (source, variant), turns = timed([0.1], [0.095, 0.07, 0.075, 0.1, 0.11, 0.095, 0.09, 0.1])
    assert turns > timing.FEWEST_SURE_TURNS and variant.cpu_ms / source.cpu_ms == pytest.approx(0.95)


def test_steady_ones_stop_soon_and_one_stall_does_not_count(timed):
    (_, variant), turns = timed([0.1], [0.05, 0.05, 0.9, 0.05, 0.05, 0.05])
    assert turns == timing.FEWEST_SURE_TURNS and variant.cpu_ms == 50
