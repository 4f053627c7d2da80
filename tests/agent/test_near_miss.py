import pytest


@pytest.mark.slow
def test_an_int8_that_just_misses_the_target_gets_a_raised_rung_beside_it(device, stocked):
    def built(name, target):
        device.set_profile(f"target_quality: {target}", precisions="int8", prefer="efficiency")
        device.json("add", name, stocked.source, "--data", stocked.samples)
        return device.cards(name)

    assert "mixed8_16" not in built("easy", 0.95)
    cards = built("hard", 0.9999)
    assert cards["int8"]["estimated_quality"] < 0.9999
    assert cards["mixed8_16"]["divergence"] < cards["int8"]["divergence"]
