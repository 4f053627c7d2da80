import numpy as np
import pytest

from edgeq.runtime.quality import Yardstick, judge


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)


def task(count, seed, spread=0.7):
    """A calibrated classifier, its labels, and a noisy copy."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 3, (count, 1, 10))
    labels = (logits[:, 0] + rng.gumbel(size=(count, 10))).argmax(1)
    return softmax(logits), softmax(logits + rng.normal(0, spread, logits.shape)), labels, np.ones(count)


def true_ratio():
    source, variant, labels, _ = task(200_000, seed=0)
    return np.mean(variant[:, 0].argmax(1) == labels) / np.mean(source[:, 0].argmax(1) == labels)


@pytest.mark.parametrize("labelled", [True, False])
def test_the_interval_covers_the_truth_on_few_samples(labelled):
    truth, covered = true_ratio(), 0
    for seed in range(1, 201):
        source, variant, labels, weights = task(50, seed)
        quality = judge([source], [variant], labels if labelled else None, weights)
        assert quality.low <= quality.value <= quality.high <= 1
        covered += quality.low <= truth <= quality.high
    assert covered >= 180


def test_the_yardstick_predicts_the_loss_of_accuracy():
    source, variant, labels, weights = task(400, seed=1)
    yardstick = Yardstick([source], labels, weights)
    assert yardstick.expected_loss(yardstick.noise([variant[:30]])) == pytest.approx(
        1 - true_ratio(), rel=0.5
    )


@pytest.mark.parametrize("axis", [1, 2])
def test_lost_scores_are_not_hidden_by_the_boxes_beside_them(axis):
    rng = np.random.default_rng(0)
    boxes, scores = rng.uniform(0, 300, (9, 4, 4)), rng.uniform(0, 1, (9, 4, 4))
    source, variant = (np.concatenate([boxes, part], axis) for part in (scores, scores * 0))
    assert judge([source], [variant], None, np.ones(9)).value == 0


def test_the_worst_output_decides():
    good = np.random.default_rng(0).normal(size=(9, 20))
    assert judge([good, good], [good, good * 0.7], None, np.ones(9)).value == pytest.approx(0.7)


def test_nan_is_no_agreement():
    assert judge([np.ones((3, 2))], [np.full((3, 2), np.nan)], None, np.ones(3)).value == 0


def test_labels_in_another_numbering_are_not_used():
    source, variant, labels, weights = task(200, seed=1)
    assert judge([source], [variant], (labels + 1) % 10, weights).basis == "agreement"


def test_an_int8_softmax_does_not_read_as_noise_in_the_logits():
    source, variant, labels, weights = task(200, seed=1)
    yardstick = Yardstick([source], labels, weights)
    assert yardstick.noise([np.rint(variant * 256) / 256]) == pytest.approx(2 * 0.7**2, rel=0.3)
