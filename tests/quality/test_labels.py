"""What the judge says about the labels that it was given."""

import numpy as np
import pytest

from edgeq.formats.samples.stream import Annotations
from tests.quality.judging import judge_of
from tests.quality.test_other_tasks import PICTURE, as_logits, halves, normal

LABELS = np.arange(40) % 4


def kinds(judge):
    return [each.kind for each in judge.notes]


def task_note(judge, expected, weights):
    return next(each for each in judge.notes_with_score(expected, weights) if each.kind == "task")


@pytest.mark.parametrize(
    ("task", "shape"), [("embedding", (1, 128)), ("signal", (1, 512)), ("auto", (1, 7, 5)), ("auto", (1, 20))]
)
def test_a_task_without_classes_does_not_blame_the_labels(task, shape):
    judge, _ = judge_of([np.abs(normal(40, *shape))], LABELS, task)
    assert kinds(judge) == ["labels_unused", "task"]
    assert not any(each.is_warning for each in judge.notes)


@pytest.mark.parametrize("logits", [True, False])
def test_a_classifier_with_misnumbered_labels_gets_a_warning(logits):
    scores = np.eye(4, dtype=np.float32)[LABELS, None]
    assert "labels_ignored" in kinds(judge_of([8 * scores - 4 if logits else scores], (LABELS + 1) % 4)[0])


def test_the_note_gives_the_source_s_accuracy_and_what_it_rests_on():
    labels = np.where(np.arange(40) < 30, LABELS, (LABELS + 1) % 4)
    judge, expected = judge_of([np.eye(4, dtype=np.float32)[LABELS, None]], labels)
    assert task_note(judge, expected, np.ones(40)).text.endswith("scores 0.750 on 40 sample(s).")
    assert task_note(judge, expected[:32], np.ones(40)).text.endswith("0.938 on the first 32 samples.")
    weights = np.where(np.arange(40) < 30, 1.0, 3.0)
    assert task_note(judge, expected, weights).fields["source_score"] == pytest.approx(0.5)


def test_the_note_gives_the_source_s_mean_iou():
    masks = Annotations("masks", lambda number: halves(8)[number])
    judge, expected = judge_of(as_logits(halves(16)), annotations=masks, inputs=PICTURE)
    score = task_note(judge, expected, np.ones(8)).fields["source_score"]
    assert score == pytest.approx((8 / 16 + 16 / 24) / 2)


def test_without_labels_the_source_has_no_score():
    judge, expected = judge_of([np.eye(4, dtype=np.float32)[LABELS, None]])
    assert "source_score" not in task_note(judge, expected, np.ones(40)).fields
