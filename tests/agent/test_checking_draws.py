"""A rung of a model that draws at random is held to its source's own spread."""

import numpy as np
import pytest

from edgeq.client.checking.trial import LiveTrial, Standard
from edgeq.quality.task import Evidence
from edgeq.quality.tasks import tasks_by_metric

STANDARD = Standard(0.9, 0.98, 1e-3, lambda answer: tasks_by_metric("relative_error", Evidence([answer])))


def is_ever_wrong(source, rung):
    trial, random = LiveTrial(STANDARD), np.random.default_rng(0)
    for x in random.normal(size=(40, 1, 32)):
        trial.add([x], [source(x, random)], [rung(x, random)], lambda x=x: [source(x, random)])
        if trial.standing().is_wrong:
            return True
    return False


def noisy(x, random):
    return x + random.normal(0, 0.5, x.shape)


def of_any_length(x, random):
    return x[:, : random.integers(1, 32)]


@pytest.mark.parametrize("model", [noisy, of_any_length])
def test_its_draws_do_not_make_a_rung_wrong(model):
    assert not is_ever_wrong(model, model)
    assert is_ever_wrong(lambda x, _: x, model)


def test_a_broken_rung_is_still_found():
    assert is_ever_wrong(noisy, lambda x, random: 10 * noisy(x, random))
