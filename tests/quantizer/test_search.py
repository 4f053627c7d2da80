from edgeq.quantizer.steps import Step, cheapest, fewest


def steps(*gains_and_costs):
    return [Step(None, "weights", "int8", gain, cost) for gain, cost in gains_and_costs]


def test_a_small_layer_is_raised_in_place_of_a_large_one_that_overshoots():
    first, large, small = steps((10, 10), (50, 100), (4, 10))
    assert cheapest([first, large, small], remaining=51) == [first, small]


def test_a_layer_that_a_later_one_makes_needless_is_left_alone():
    first, large = steps((10, 10), (50, 100))
    assert cheapest([first, large], remaining=12) == [large]


def test_nothing_is_raised_when_the_noise_already_fits():
    assert cheapest(steps((1, 1)), remaining=2) == []


def test_of_equally_few_layers_the_floor_raises_the_smallest():
    large, small, weak = (Step(None, "weights", "int8", *each) for each in ((5, 1000), (4, 10), (1, 1)))
    assert fewest([large, small, weak], remaining=6) == [small]
    assert fewest([large, small, weak], remaining=5.5) == [large]
