from edgeq.fleet.device.gates import check_gates
from edgeq.fleet.orders import Gates


def ladder(refused=(), latency_ms=5.0, **qualities):
    cards = [
        {"precision": name, "quality": value, "latency_ms": latency_ms} for name, value in qualities.items()
    ]
    return {"variants": cards, "chosen": cards[0], "refused": dict.fromkeys(refused, "Too poor.")}


def test_the_float_rung_cannot_hide_a_model_that_quantizes_badly():
    assert "0.920" in check_gates(ladder(float=1, fp16=1, int8=0.92), Gates(), None).objection
    assert "int8: Too poor" in check_gates(ladder(["int8"], float=1, fp16=1), Gates(), None).objection


def test_one_good_quantized_rung_is_enough():
    verdict = check_gates(ladder(["int4"], float=1, int8=0.99, mixed4_8=0.91), Gates(), None)
    assert (verdict.quality, verdict.objection) == (0.99, None)


def test_a_slowdown_within_the_timers_noise_passes():
    assert check_gates(ladder(latency_ms=0.5, int8=1), Gates(), 0.1).objection is None
    assert check_gates(ladder(latency_ms=5.0, int8=1), Gates(), 1.0).objection
    assert check_gates(ladder(latency_ms=5.0, int8=1), Gates(max_slowdown=None), 1.0).objection is None
