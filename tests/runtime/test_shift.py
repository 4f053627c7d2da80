import pytest

from edgeq.runtime.shift import describe_shift, summarise
from tests.tiny_models import images


def shift(change, seed):
    before, now = (summarise([x] for x in batch)[0] for batch in (images(64), change(images(32, seed))))
    return describe_shift(before, now)


def test_fresh_samples_of_the_same_kind_are_no_drift():
    assert [shift(lambda x: x, seed) for seed in range(1, 40)] == [None] * 39


@pytest.mark.parametrize(
    "change", [lambda x: x * 4, lambda x: x / 4, lambda x: x + 0.7, lambda x: x * [1, 1, 0]]
)
def test_a_change_of_range_level_or_contrast_is_a_drift(change):
    assert shift(change, 1)
