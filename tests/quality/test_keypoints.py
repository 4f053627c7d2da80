import numpy as np
import pytest

from edgeq.formats.port import Port
from edgeq.quality.keypoints import Keypoints
from edgeq.quality.task import Evidence
from tests.quality.judging import answers, judge, judge_of, noise

SIDE, PHOTOS = 224, 8
PICTURE = [Port("image", (1, SIDE, SIDE, 3), np.dtype(np.float32))]


def uniform(low, high, *shape, seed=0):
    return np.random.default_rng(seed).uniform(low, high, (PHOTOS, 1, *shape)).astype(np.float32)


def hand(presence, wrong=()):
    """MediaPipe's landmarks, presence, handedness and points in metres. In some photos they are others."""
    flags = np.reshape(presence, (PHOTOS, 1, 1)).astype(np.float32)
    own, others = (
        [uniform(20, 200, 63, seed=n), flags, uniform(0, 1, 1, seed=n), uniform(-0.1, 0.1, 63, seed=n)]
        for n in (0, 1)
    )
    for output, other in zip(own, others, strict=True):
        output[list(wrong)] = other[list(wrong)]
    return own


@pytest.mark.parametrize("flags", [[0.9] * 4 + [0.3] * 4, [9] * 4 + [-1] * 4], ids=["sigmoid", "logit"])
def test_points_count_only_where_the_source_says_that_a_hand_is(flags):
    source, absent = hand(flags), hand(flags, wrong=range(4, 8))
    assert judge(source, absent, inputs=PICTURE).value == 1 and noise(source, absent, inputs=PICTURE) == 0
    assert judge(source, hand(flags, wrong=[0]), inputs=PICTURE).value < 0.8


def test_a_hand_that_is_lost_or_invented_or_of_the_other_side_counts():
    flags = [0.99] * 4 + [0.001] * 4
    source = hand(flags)
    flipped = [*source[:2], 1 - source[2], source[3]]
    for variant in (hand([0.001] * 8), hand([0.99] * 8), flipped):
        assert judge(source, variant, inputs=PICTURE).value < 0.7


def test_photos_with_no_hand_prove_nothing_and_their_points_do_not_count():
    flags = np.linspace(0.001, 0.3, PHOTOS)
    assert "nothing_to_find" in [each.kind for each in judge_of(hand(flags), inputs=PICTURE)[0].notes]
    quality = judge(hand(flags), hand(flags, wrong=range(PHOTOS)), inputs=PICTURE)
    assert (quality.value, quality.low) == (1, 0)


def test_a_point_that_the_source_does_not_see_does_not_count():
    source = uniform(0.5, 1, 17, 3)
    source[..., 5:, 2] = 0.15
    moved = source.copy()
    moved[..., 5:, :2] = 0
    assert judge([source], [moved], inputs=PICTURE).value == 1


def people(count, points, values, side, shift=0.0):
    """Rows of a box, a score and the points. The first three are sure."""
    places = uniform(0.2, 0.8, count, points, 3)
    places[..., :2] = (places[..., :2] + shift) * side
    scores = np.where(np.arange(count) < 3, 0.9, 0.001)[:, None] * uniform(0.9, 1, count, 1)
    boxes = uniform(0.1, 0.9, count, 4) * side
    return np.concatenate([boxes, scores, places[..., :values].reshape(PHOTOS, 1, count, -1)], -1)


LAYOUTS = {
    "YOLO": lambda shift: people(100, 17, 3, SIDE, shift).swapaxes(2, 3),
    "hands in 0..1": lambda shift: people(100, 21, 3, 1, shift).swapaxes(2, 3),
    "dogs with no visibility": lambda shift: people(100, 24, 2, SIDE, shift).swapaxes(2, 3),
    "final rows": lambda shift: np.insert(people(10, 17, 3, SIDE, shift), 5, 0, axis=-1),
    "MoveNet MultiPose": lambda shift: np.roll(people(6, 17, 3, 1, shift), -5, axis=-1),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_of_several_people_is_judged_by_its_points(layout):
    source = [LAYOUTS[layout](0)]
    near, far = (judge(source, [LAYOUTS[layout](shift)], inputs=PICTURE) for shift in (0.001, 0.2))
    assert near.metric == "oks" and 0.99 < near.value < 1 and far.value < 0.1


@pytest.mark.parametrize("layout", ["final rows", "MoveNet MultiPose"])
def test_people_who_swap_rows_are_the_same_people(layout):
    source = LAYOUTS[layout](0)
    assert judge([source], [np.roll(source, 1, axis=2)], inputs=PICTURE).value == 1


def test_a_detector_of_52_classes_is_no_pose_model():
    columns = people(100, 17, 3, 1).swapaxes(2, 3)
    stated = judge_of([columns], inputs=PICTURE, metadata={"task": "detect"})[0]
    columns[:, :, 5:] *= 0.01
    assert stated.recognised.name == judge_of([columns], inputs=PICTURE)[0].recognised.name == "boxes"


@pytest.mark.parametrize("levels", [(0.1, 0.9), (0, 1)])
def test_a_mask_is_no_table_of_points(levels):
    masks = np.where(uniform(0, 1, 56, 71) > 0.2, levels[1], levels[0]).astype(np.float32)
    assert Keypoints.recognise(Evidence(answers([masks]), PICTURE), asked=False) is None


def test_metadata_says_how_many_values_a_point_has():
    columns = people(100, 6, 2, 1).swapaxes(2, 3)
    made, expected = judge_of([columns], inputs=PICTURE, metadata={"task": "pose", "kpt_shape": "[6, 2]"})
    assert made.main.name == "keypoints" and expected[0].parts[0].points.shape[1] == 6
