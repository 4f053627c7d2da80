import numpy as np
import pytest

from tests.quality.judging import expected_loss, judge, noise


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


@pytest.mark.parametrize(("labelled", "steady"), [(True, False), (True, True), (False, False)])
def test_the_interval_covers_the_truth_on_few_samples(labelled, steady):
    truth, covered = true_ratio(), 0
    for seed in range(1, 201):
        source, variant, labels, weights = task(50, seed)
        quality = judge([source], [variant], labels if labelled else None, weights, steady=steady)
        assert quality.low <= quality.value <= quality.high <= 1
        covered += quality.low <= truth <= quality.high
    assert covered >= 180


def on_fifty(spread, steady, outputs=lambda probabilities: probabilities):
    tasks = (task(50, seed, spread) for seed in range(1, 101))
    return np.array([judge([outputs(a)], [outputs(b)], y, w, steady=steady).value for a, b, y, w in tasks])


def test_a_few_unlucky_labels_do_not_put_a_good_variant_under_the_floor():
    assert np.mean(on_fifty(0.5, steady=False) < 0.9) > 0.08
    assert np.mean(on_fifty(0.5, steady=True) < 0.9) < 0.04


@pytest.mark.parametrize("outputs", [lambda p: p, lambda p: np.log(p) / 1000, lambda p: np.log(p) * 1000])
def test_a_poor_variant_is_under_the_floor_however_sure_the_source_sounds(outputs):
    steadied = on_fifty(2.5, True, outputs)
    assert np.mean(steadied) == pytest.approx(np.mean(on_fifty(2.5, False)), abs=0.03)
    assert np.mean(steadied < 0.9) > 0.95


def test_the_noise_measure_predicts_the_loss_of_accuracy():
    source, variant, labels, _ = task(400, seed=1)
    loss = expected_loss([source], noise([source], [variant[:30]], labels), labels)
    assert loss == pytest.approx(1 - true_ratio(), rel=0.5)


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
    source, variant, labels, _ = task(200, seed=1)
    assert noise([source], [np.rint(variant * 256) / 256], labels) == pytest.approx(2 * 0.7**2, rel=0.3)


def test_each_prediction_of_a_short_output_is_judged_against_its_own_spread():
    source = np.random.default_rng(0).normal([1000, 700], [35, 1], (40, 2))
    stuck = np.column_stack([source[:, 0], np.full(40, 700.0)])
    assert judge([source], [stuck], None, np.ones(40)).value < 0.05
    assert judge([source], [source + 0.05], None, np.ones(40)).value > 0.99
