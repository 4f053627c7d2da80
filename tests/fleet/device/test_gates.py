from edgeq.fleet.actions import Ladder
from edgeq.fleet.device.gates import check_gates
from edgeq.fleet.orders import Gates
from tests.fleet.pretend import card_of


def ladder(refused=(), latency_ms=5.0, **qualities):
    cards = [card_of(name, quality, latency_ms) for name, quality in qualities.items()]
    return Ladder("r", "0", cards, dict.fromkeys(refused, "Too poor."), cards[0])


def test_the_float_rung_cannot_hide_a_model_that_quantizes_badly():
    assert "0.920" in check_gates(ladder(float=1, fp16=1, int8=0.92), Gates(), None).message
    assert "int8: Too poor" in check_gates(ladder(["int8"], float=1, fp16=1), Gates(), None).message


def test_one_good_quantized_rung_is_enough():
    verdict = check_gates(ladder(["int4"], float=1, int8=0.99, mixed4_8=0.91), Gates(), None)
    assert (verdict.quality, verdict.message) == (0.99, "")


def test_a_slowdown_within_the_timers_noise_passes():
    assert check_gates(ladder(latency_ms=0.5, int8=1), Gates(), 0.1).message == ""
    assert check_gates(ladder(latency_ms=5.0, int8=1), Gates(), 1.0).message
    assert check_gates(ladder(latency_ms=5.0, int8=1), Gates(max_slowdown=None), 1.0).message == ""
