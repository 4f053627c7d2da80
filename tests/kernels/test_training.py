import numpy as np
import pytest

from edgeq.kernels import FakeQuantizer, Scheme
from examples.train_quantized import accuracies

VALUES, UPSTREAM = np.random.default_rng(0).normal(size=(2, 6, 50)).astype(np.float32)


def test_gradients_pass_only_inside_the_range_unless_switched_off():
    fake = FakeQuantizer([-7, 7], Scheme(4))
    assert fake([0.4, 2.6, 30]).tolist() == [0, 3, 7]
    assert fake.gradients([0.4, 30], [2, 2]).values.tolist() == [2, 0]
    fake.enabled = False
    assert (fake([30]).tolist(), fake.gradients([30], [2]).values.tolist()) == ([30], [2])


@pytest.mark.parametrize("granularity", ["tensor", "channel"])
def test_values_and_gradients_are_pytorchs(granularity):
    torch = pytest.importorskip("torch")
    fake = FakeQuantizer(VALUES / 2, Scheme(4, symmetric=False, granularity=granularity))
    leaves = [
        torch.tensor(a, requires_grad=True) for a in (VALUES, fake.scale.ravel(), fake.zero_point.ravel())
    ]
    theirs = getattr(torch, f"_fake_quantize_learnable_per_{granularity}_affine")
    output = theirs(*leaves, *[0] * (granularity == "channel"), -8, 7, 0.1)
    output.backward(torch.tensor(UPSTREAM))
    assert np.array_equal(fake(VALUES), output.detach().numpy())
    for ours, leaf in zip(fake.gradients(VALUES, UPSTREAM, 0.1), leaves, strict=True):
        np.testing.assert_allclose(ours.ravel(), leaf.grad.numpy().ravel(), rtol=1e-4, atol=1e-5)


def test_the_example_beats_quantizing_afterwards():
    results = accuracies()
    assert results["trained quantized"] > results["quantized afterwards"] + 0.03
