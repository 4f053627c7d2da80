from itertools import cycle
from types import SimpleNamespace

import pytest

from edgeq.card import Card
from edgeq.quantizer.reporting.summary import notes_on_time
from edgeq.runtime import timing
from edgeq.spec import Spec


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


@pytest.mark.parametrize(
    ("precision", "cpu_ms", "said"),
    [("int8", 9.5, "under a tenth"), ("dynamic", 12, "saves no"), ("int8", 8.5, None), ("fp16", 12, None)],
)
def test_a_small_saving_is_said_only_of_a_precision_that_is_for_speed(precision, cpu_ms, said):
    source, card = (Card("", "", 1, 1, 1, 1, "agreement", 8, 0, cpu_ms=each) for each in (10, cpu_ms))
    texts = [each.text for each in notes_on_time(Spec(precision), card, source)]
    assert said in texts[0] if said else not texts
