import numpy as np
import pytest

from edgeq.errors import InputError
from edgeq.formats.port import Port
from edgeq.formats.samples.stream import UNLABELLED, Annotations
from edgeq.quality.keypoints import COCO_SIGMAS
from tests.quality.judging import judge, judge_of

PICTURE = [Port("image", (1, 32, 32, 3), np.dtype(np.float32))]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def halves(edge):
    """Eight masks of class 0 up to this column, and class 1 from there."""
    return np.broadcast_to(np.arange(32) >= edge, (8, 32, 32)).astype(np.uint8)


def as_logits(masks):
    return [(8 * np.eye(4, dtype=np.float32)[masks] - 4 + 0.1 * normal(*masks.shape, 4))[:, None]]


@pytest.mark.parametrize("order", [(0, 1, 2, 3, 4), (0, 1, 4, 2, 3)], ids=["channels last", "channels first"])
def test_masks_keep_their_mean_iou(order):
    source, variant = ([as_logits(halves(edge))[0].transpose(order)] for edge in (16, 20))
    port = Port("image", np.zeros((8, 1, 32, 32, 3)).transpose(order).shape[1:], np.dtype(np.float32))
    quality = judge(source, variant, inputs=[port])
    assert (quality.metric, quality.value) == ("miou", (16 / 20 + 12 / 16) / 2)


def test_a_stray_pixel_does_not_count_as_a_whole_class_in_the_few_photos_set_aside():
    speckled = halves(16).copy()
    speckled[0, 0, 0] = 2
    plain, steady = (
        judge(as_logits(speckled), as_logits(halves(16)), inputs=PICTURE, steady=x) for x in (False, True)
    )
    assert plain.value == pytest.approx(2 / 3, abs=0.001) and steady.value > 0.95


def test_labelled_masks_leave_out_the_unlabelled_pixels():
    truth = halves(16)[0]
    truth[:, 16:18] = UNLABELLED
    annotations = Annotations("masks", lambda _: truth, {0: "a.png", 1: "a.png"})
    quality = judge(as_logits(halves(16)), as_logits(halves(20)), inputs=PICTURE, annotations=annotations)
    assert quality.basis == "labels" and quality.value == pytest.approx((16 / 18 + 12 / 14) / 2, abs=1e-4)
    with pytest.raises(InputError, match=r"b\.png: has class 9, but the model's are 0 to 3"):
        judge_of(as_logits(halves(16)), annotations=Annotations("masks", lambda _: truth, {9: "b.png"}))


def test_keypoints_are_judged_by_coco_s_oks():
    points = np.random.default_rng(0).uniform(0, 1, (8, 1, 1, 17, 3)).astype(np.float32)
    points[..., 0, :2], points[..., 1, :2], points[..., 2] = 0, 1, 0.9  # so the body's area is a half
    quality = judge([points], [points + np.array([0.05, 0, 0])], inputs=PICTURE)
    oks = np.exp(-(0.05**2) / (2 * 0.5 * (2 * COCO_SIGMAS) ** 2)).mean()
    assert quality.metric == "oks" and quality.value == pytest.approx(oks, abs=1e-3)


def test_heatmaps_are_judged_by_where_they_peak():
    maps = np.zeros((8, 1, 16, 16, 17), np.float32)
    for sample, places in zip(maps, np.random.default_rng(0).integers(12, size=(8, 2, 17)), strict=True):
        sample[0, places[0], places[1], range(17)] = 0.9
    dimmer, moved = (judge([maps], [x], inputs=PICTURE) for x in (maps * 0.9, np.roll(maps, 3, axis=2)))
    assert dimmer.metric == "oks" and dimmer.value > 0.99 and moved.value < 0.3


def test_an_embedding_is_judged_by_its_cosine_and_not_its_length():
    source = normal(64, 1, 384)
    quality = judge([source], [2 * (source + 0.1 * normal(64, 1, 384, seed=1))], output_names=["embedding"])
    assert quality.metric == "cosine" and 0.97 < quality.value <= round(1 / np.sqrt(1.01), 3) + 0.001


def test_an_embedding_that_loses_its_neighbours_fails_despite_its_cosine():
    source, variant = (1 + 0.02 * normal(64, 1, 384, seed=seed) for seed in (0, 1))
    assert judge([source], [variant], output_names=["embedding"]).value < 0.2


def test_a_signal_at_20_db_has_a_quality_of_nine_tenths():
    source, sound = normal(16, 1, 512), [Port("sound", (1, 512), np.dtype(np.float32))]
    quality = judge([source], [source + 0.1 * normal(16, 1, 512, seed=1)], inputs=sound)
    assert quality.metric == "snr" and quality.value == pytest.approx(0.9, abs=0.005)


def test_tags_are_ranked_and_must_keep_their_level():
    true = normal(32, 1, 20) > 1
    source = np.where(true, 0.8, 0.05).astype(np.float32) + 0.005 * normal(32, 1, 20, seed=1)
    facts = {"last_operators": ["sigmoid"], "annotations": Annotations("tags", lambda n: true[n, 0])}
    same, shuffled, faint = (
        judge([source], [x], **facts) for x in (source * 0.99, np.roll(source, 1, -1), source / 10)
    )
    assert (same.metric, same.basis) == ("ranking", "labels")
    assert same.value > 0.99 and shuffled.value < 0.5 and faint.value < 0.6


def test_an_unknown_output_is_named_as_such_and_task_overrides_the_guess():
    source = [normal(16, 1, 20)]
    assert "not recognised" in str(judge_of(source)[0].notes[0])
    asked = [judge(source, source, task=task).metric for task in ("auto", "embedding", "signal", "classes")]
    assert asked == ["relative_error", "cosine", "snr", "accuracy"]
    with pytest.raises(InputError, match="--task boxes: outputs of 1×20 fit no layout"):
        judge_of(source, task="boxes")


METRICS = """
def same_sign(source, variant): return ((source > 0) == (variant > 0)).mean()
def is_right(source, variant, label): return variant.argmax() == label
def broken(source, variant): return 1 / 0
def undefined(source, variant): return float("nan")
def distance(source, variant): return abs(source - variant).sum()
"""


@pytest.fixture
def metrics(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)  # so that what loading adds to the path is undone
    (tmp_path / "own.py").write_text(METRICS)
    return tmp_path / "own.py"


def test_the_user_s_metric_gets_both_answers_and_the_label(metrics):
    source = normal(16, 1, 4)
    quality = judge([source], [source * [1, 1, 1, -1]], metric=f"{metrics}:same_sign")
    assert (quality.metric, quality.value) == ("same_sign", 0.75)
    variant = np.concatenate([source[:8], -source[8:]])
    quality = judge([source], [variant], source[:, 0].argmax(1), metric=f"{metrics}:is_right")
    assert (quality.basis, quality.value) == ("labels", 0.5)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("same_sing", "has no function 'same_sing'.*same_sign"),
        ("broken", "'broken' failed .ZeroDivisionError"),
        ("undefined", "gave nan"),
        ("distance", "Make higher better"),
    ],
)
def test_a_metric_that_cannot_serve_is_refused(metrics, name, message):
    with pytest.raises(InputError, match=message):
        judge([normal(4, 1, 4)], [normal(4, 1, 4)], metric=f"{metrics}:{name}")
