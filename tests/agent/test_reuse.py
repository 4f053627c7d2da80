import time

import numpy as np
import pytest

import edgeq
from edgeq.formats.tflite.builder import GraphBuilder
from tests.tiny_models import save

SIDE = 160
SCENE = np.random.default_rng(0).uniform(0, 1, (8, 8, 3)).repeat(20, 0).repeat(20, 1).astype(np.float32)


def brightness(tmp_path, gain=1.0, offset=100.0, **settings):
    """A model whose answer is each channel's mean, times `gain`, plus `offset`."""
    net = GraphBuilder()
    means = net.global_mean(net.input("image", (1, SIDE, SIDE, 3)))
    levels = net.dense(means, np.eye(3, dtype=np.float32) * gain, np.full(3, offset, np.float32))
    return edgeq.Model(
        save(net.model(levels=levels), tmp_path / "m.tflite"), **{"reuse": True, "max_age_s": 600} | settings
    )


def reused(model, frames):
    return [model(frame) is not None and model.reused for frame in frames]


def test_it_is_off_by_default(tmp_path):
    assert any(reused(brightness(tmp_path), [SCENE] * 5))
    assert not any(reused(edgeq.Model(tmp_path / "m.tflite"), [SCENE] * 5))


@pytest.mark.parametrize("scale", [1, 255])
def test_a_still_noisy_scene_is_mostly_reused_and_now_and_then_checked(tmp_path, scale):
    noise = np.random.default_rng(1).normal(0, 0.02, (100, *SCENE.shape)).astype(np.float32)
    assert 90 < sum(reused(brightness(tmp_path), (SCENE + noise) * scale)) < 98


@pytest.mark.parametrize("corner", [0, 37, SIDE - 5])
def test_a_small_object_is_not_missed(tmp_path, corner):
    entered = SCENE.copy()
    patch = entered[corner : corner + 5, corner : corner + 5, 1]
    patch[:] = (patch + 0.5) % 1
    assert reused(brightness(tmp_path), [SCENE, SCENE, entered]) == [False, True, False]


@pytest.mark.parametrize(
    "bright", [np.s_[0, 0], np.s_[:12, :90], np.s_[40:80, 100:140]], ids=["pixel", "clock", "lamp"]
)
def test_a_bright_area_does_not_hide_a_change_in_a_dark_picture(tmp_path, bright):
    dark = SCENE / 10
    entered = dark.copy()
    entered[90:, 20:60] = 0.05
    dark[bright] = entered[bright] = 1
    assert reused(brightness(tmp_path), [dark, dark, entered]) == [False, True, False]


def test_a_slow_change_adds_up(tmp_path):
    model, frames = brightness(tmp_path), [SCENE + step / 100 for step in range(150)]
    assert max(abs(model(frame)[0, 0] - 100 - frame[..., 0].mean()) for frame in frames) < 0.16


def test_it_tightens_where_a_small_change_alters_the_answer(tmp_path):
    frames = [SCENE + 0.02 * (step % 3) for step in range(200)]
    touchy = brightness(tmp_path, gain=100, offset=-100 * SCENE.mean())
    wrong = [abs(touchy(frame)[0, 0] - 100 * (frame[..., 0].mean() - SCENE.mean())) > 0.1 for frame in frames]
    assert sum(wrong[20:]) < 10 and sum(reused(brightness(tmp_path), frames)) > 180


def test_the_caller_may_refill_its_buffer_and_alter_the_answer(tmp_path):
    model, buffer = brightness(tmp_path), SCENE[None].copy()
    expected = model(buffer).copy()
    for _ in range(2):
        model(buffer)[:] = 0
        assert np.array_equal(model(buffer), expected) and model.reused
    buffer[:] = 1 - buffer
    assert not np.array_equal(model(buffer), expected) and not model.reused


def test_an_answer_has_a_greatest_age_and_nan_is_never_reused(tmp_path):
    model = brightness(tmp_path, max_age_s=0.01)
    model(SCENE)
    time.sleep(0.02)
    assert not any(reused(model, [SCENE]) + reused(brightness(tmp_path), [SCENE * np.nan] * 3))


def test_reuse_returns_after_a_long_run_of_changes(tmp_path):
    model = brightness(tmp_path)
    assert not any(reused(model, [SCENE, 1 - SCENE] * 80))
    assert sum(reused(model, [SCENE] * 20)) >= 10


def test_a_small_value_beside_a_large_one_counts_and_state_in_the_ports_is_never_skipped(tmp_path):
    net = GraphBuilder()
    x = net.input("x", (1, 2))
    model = edgeq.Model(save(net.model(y=net.add("NEG", [x], (1, 2))), tmp_path / "m.tflite"), reuse=True)
    assert reused(model, [[1000, 0.1], [1000.1, 0.1], [1000, 0.2]]) == [False, True, False]
    total = net.add("ADD", [x, net.input("state", (1, 2))], (1, 2), "AddOptions")
    model = edgeq.Model(
        save(net.model(y=net.add("ABS", [total], (1, 2)), next=total), tmp_path / "n.tflite"), reuse=True
    )
    assert not any(model([0, 0], [5, 5]) and model.reused for _ in range(3))
