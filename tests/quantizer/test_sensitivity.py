import pytest

from edgeq.quantizer.sensitivity import Noise, apportioned

MOST_PROBES = 80


@pytest.mark.parametrize("depth", [1, MOST_PROBES, MOST_PROBES + 1, 1000])
def test_a_bounded_number_of_probes_finds_the_noisy_layers_at_any_depth(depth):
    truth = {str(n): 0.001 for n in range(depth)} | {str(depth // 3): 5.0, str(depth - 1): 2.0}
    probed = []

    def probe(group):
        probed.append(group)
        return Noise(sum(truth[name] for name in group))

    noises = apportioned(list(truth), lambda groups: list(map(probe, groups)), MOST_PROBES)
    assert len(probed) <= MOST_PROBES
    assert {name: noise.weights for name, noise in noises.items()} == pytest.approx(truth)
