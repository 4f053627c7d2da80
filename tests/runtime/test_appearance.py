import numpy as np
import pytest

from edgeq.runtime.appearance import appearance_of, distance, distances


def picture(seed=0):
    """Blocks of colour, from 0 to 255."""
    blocks = np.random.default_rng(seed).uniform(0, 255, (1, 8, 8, 3))
    return blocks.repeat(8, 1).repeat(8, 2).astype(np.float32)


def apart(one, other):
    return distance(appearance_of([one]), appearance_of([other]))


def test_frames_of_a_still_scene_are_near():
    noise = np.random.default_rng(1).normal(0, 3, picture().shape)
    assert apart(picture(), picture() + noise) < 0.1


@pytest.mark.parametrize(
    "alter",
    [
        lambda pixels: pixels / 4,
        lambda pixels: pixels + 100,
        lambda pixels: pixels * [1, 1, 0.2],
        lambda pixels: pixels[..., :1].repeat(3, -1),
    ],
    ids=["dim", "bright", "tinted", "grey"],
)
def test_another_light_is_far(alter):
    assert apart(picture(), alter(picture())) > 1


def test_neither_the_unit_nor_the_order_of_axes_matters():
    day, night = picture(), picture(1) / 4
    assert apart(day / 255, night / 255) == pytest.approx(apart(day, night), rel=1e-4)
    assert apart(day.transpose(0, 3, 1, 2), night.transpose(0, 3, 1, 2)) == pytest.approx(apart(day, night))


def test_a_louder_sound_is_far_whatever_its_length():
    sound = np.random.default_rng(0).normal(0, 0.1, 16000).astype(np.float32)
    assert apart(sound, sound[:5000]) < 0.5 < 1 < apart(sound, sound * 4)


def test_one_pair_and_a_stack_give_the_same_distances():
    looks = np.stack([appearance_of([picture(n) / (1 + n % 3), picture(n)[..., :1] + n]) for n in range(9)])
    assert distances(looks[0], looks) == pytest.approx([distance(looks[0], each) for each in looks])


def test_tokens_blanks_and_nan_are_summarised_without_an_error():
    odd = [np.arange(5), np.array(["a"]), np.zeros((0, 3)), np.zeros(9), np.full(9, np.nan), np.float32(2)]
    found = appearance_of([np.asarray(each) for each in odd])
    assert distances(found, np.stack([found, found])).tolist() == [0, 0]
