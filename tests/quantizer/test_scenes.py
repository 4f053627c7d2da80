"""Finding scenes, keeping them apart, and telling how pictures were prepared."""

import wave

import numpy as np
import pytest
from PIL import Image

from edgeq.formats.port import Port
from edgeq.formats.samples import Hints, Samples
from edgeq.formats.tflite.builder import GraphBuilder
from edgeq.quantizer.backends import open_model
from edgeq.quantizer.inputs import open_inputs
from edgeq.quantizer.request import Request
from edgeq.quantizer.scenes.finding import SceneFinder
from edgeq.quantizer.scenes.levels import Levels
from edgeq.quantizer.scenes.pixel_scale import IMAGENET, pixel_scale
from edgeq.quantizer.scenes.widening import widening_for
from tests.scenes import SIDE, at_night, crops, feature_model, frames, photos, prepared
from tests.tiny_models import bias, save, weights

RNG = np.random.default_rng(0)


def opened(folder, model=None, **arrays):
    source = save(model or feature_model(), folder / "model.tflite")
    for key, values in arrays.items():
        np.savez(folder / f"{key}.npz", x=values)
    paths = {key: str(folder / f"{key}.npz") for key in arrays}
    return open_inputs(open_model(source), Request(str(source), **paths))


def kinds(inputs):
    return [each.kind for each in inputs.notes]


def dense_model(width):
    net = GraphBuilder()
    return net.model(y=net.dense(net.input("x", (1, width)), weights(RNG, 8, width), bias(RNG, 8)))


@pytest.mark.parametrize("light", [np.asarray, at_night])
@pytest.mark.parametrize("take", [frames, crops])
def test_each_scene_of_a_shuffled_folder_stays_on_one_side(tmp_path, take, light):
    pixels = light(np.concatenate([take(16, seed) for seed in range(8)]))
    order = np.random.default_rng(0).permutation(len(pixels))
    (tmp_path / "photos").mkdir()
    for number, index in enumerate(order):
        Image.fromarray(pixels[index]).save(tmp_path / "photos" / f"{number:03}.png")
    source = save(feature_model(), tmp_path / "model.tflite")
    inputs = open_inputs(open_model(source), Request(str(source), str(tmp_path / "photos")))
    built, checked = (set(order[each.indices] // 16) for each in (inputs.calibration, inputs.verification))
    assert (len(built), len(checked), built & checked) == (6, 2, set())
    assert "Built on 6 scenes and verified on 2 scenes." in map(str, inputs.notes)
    assert "few_scenes" in kinds(inputs)
    assert len(set(order[inputs.calibration.indices[:6]] // 16)) == 6


@pytest.mark.parametrize("light", [np.asarray, at_night])
def test_unrelated_photos_are_a_scene_each(tmp_path, light):
    inputs = opened(tmp_path, data=prepared(light(photos(64))))
    assert (inputs.calibration.scene_count, inputs.verification.scene_count) == (48, 16)
    assert kinds(inputs) == ["scenes"]


@pytest.mark.parametrize(
    "pixels",
    [frames(40), np.concatenate([frames(40), photos(1, 7)]), RNG.integers(0, 3, (40, SIDE, SIDE, 3))],
    ids=["one camera", "and a stray photo", "a covered lens"],
)
def test_one_scene_is_split_in_time_and_said_to_prove_little(tmp_path, pixels):
    inputs = opened(tmp_path, data=prepared(pixels))
    assert set(range(9)) <= set(inputs.verification.indices) and len(inputs.verification) == 10
    (warning,) = inputs.notes
    assert warning.is_warning and "proves little" in warning.text and "Add samples" in warning.text


def test_scenes_that_both_calibrate_and_verify_get_a_warning(tmp_path):
    pixels = prepared(np.concatenate([frames(6, seed) for seed in range(5)]))
    assert "shared_scenes" in kinds(opened(tmp_path, data=pixels[::2], eval=pixels[1::2]))
    assert "shared_scenes" not in kinds(opened(tmp_path, data=pixels[:12], eval=pixels[12:]))


def test_bursts_of_other_values_are_scenes_too(tmp_path):
    bursts = np.repeat(RNG.normal(size=(8, 96)), 5, 0) + RNG.normal(0, 0.02, (40, 96))
    inputs = opened(tmp_path, dense_model(96), data=bursts)
    built, checked = (set(each.indices // 5) for each in (inputs.calibration, inputs.verification))
    assert (len(built), len(checked), built & checked) == (6, 2, set())


def test_an_input_that_never_changes_does_not_make_all_samples_one_scene():
    fixed, rows = RNG.normal(size=(1, 96)), RNG.normal(size=(20, 1, 96))
    samples = Samples(lambda index: [fixed, rows[index]], np.arange(20))
    finder = SceneFinder(samples, None, 20)
    for index, inputs in enumerate(samples):
        finder.add(index, inputs)
    assert len(set(finder.scenes())) == 20


def test_one_large_column_does_not_make_all_rows_one_scene(tmp_path):
    rows = RNG.normal(size=(40, 96)) + np.eye(96)[5] * 1e5
    assert opened(tmp_path, dense_model(96), data=rows).calibration.scene_count == 30


@pytest.mark.parametrize(
    ("pixels", "share"),
    [
        (photos(48), 0),
        (frames(48), 0.5),
        (at_night(photos(48)), 0.5),
        (np.repeat(photos(48)[..., :1], 3, -1), 0.5),
        (np.concatenate([photos(96), frames(200)]), 0),
    ],
    ids=["varied", "one camera", "night", "infrared", "varied beside a long video"],
)
def test_samples_are_widened_as_far_as_they_are_narrow(tmp_path, pixels, share):
    inputs = opened(tmp_path, data=prepared(pixels))
    assert widening_for(inputs.calibration, inputs.alterations) == share


def as_samples(arrays):
    return Samples(lambda index: [arrays[index : index + 1]], np.arange(len(arrays)))


@pytest.mark.parametrize("resized", [False, True])
@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.parametrize("preparation", [(0, 255), (127.5, 127.5), (127, 128), (0, 1), IMAGENET])
def test_dark_arrays_tell_what_white_would_be(preparation, channels_first, resized):
    pixels = at_night(photos(8)) + resized * RNG.uniform(0, 0.5, (8, SIDE, SIDE, 3))
    values = ((pixels - preparation[0]) / preparation[1]).astype(np.float32)
    values = np.moveaxis(values, -1, 1) if channels_first else values
    scale = pixel_scale(as_samples(values), Port("x", values[:1].shape, values.dtype), Hints())
    picture = scale.picture(values[:1])
    assert np.abs(255 * picture - np.moveaxis(pixels[0], -1, 0)).max() < 1.5
    assert np.allclose(scale.values(picture, values[:1]), values[:1], atol=0.01)


@pytest.mark.parametrize(
    "values",
    [
        np.cumsum(RNG.normal(size=(8, 49, 10, 1)), 2),
        RNG.normal(size=(8, 16, 16, 3)),
        1.0 * (photos(8) > 128),
        RNG.integers(-100, 100, (8, 128, 3)),
    ],
    ids=["a spectrogram", "noise", "masks", "an accelerometer"],
)
def test_what_only_has_the_shape_of_a_picture_gets_no_other_light(values):
    values = values.astype(np.float32)
    assert pixel_scale(as_samples(values), Port("x", values[:1].shape, values.dtype), Hints()) is None


def test_a_table_keeps_its_flags_and_swings_about_its_usual_values():
    rows = np.column_stack([RNG.normal(1000, 35, 50), RNG.integers(0, 2, 50), RNG.exponential(3, 50)])
    rows = rows.astype(np.float32)
    levels = Levels([Port("x", (1, 3), rows.dtype)], as_samples(rows))
    for alter in (*levels.conditions.values(), levels.widen):
        altered = np.concatenate([alter([rows[n : n + 1]], n)[0] for n in range(50)])
        assert abs(altered[:, 0].mean() - 1000) < 20 and (altered[:, 0] != rows[:, 0]).all()
        assert (altered[:, 1] == rows[:, 1]).all() and altered[:, 2].min() >= 0


def test_the_clips_of_one_recording_are_one_scene(tmp_path):
    (tmp_path / "sounds").mkdir()
    for number in range(8):
        with wave.open(str(tmp_path / "sounds" / f"{number}.wav"), "wb") as file:
            file.setparams((1, 2, 16000, 0, "NONE", ""))
            file.writeframes(RNG.integers(-9000, 9000, 5 * 512, np.int16).tobytes())
    source = save(dense_model(512), tmp_path / "model.tflite")
    inputs = open_inputs(open_model(source), Request(str(source), str(tmp_path / "sounds")))
    built, checked = (set(each.indices // 5) for each in (inputs.calibration, inputs.verification))
    assert (len(built), len(checked), built & checked) == (6, 2, set())
