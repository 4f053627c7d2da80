"""Samples of every kind reach a device as the same arrays, labels and split that `add` would read."""

import wave
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from edgeq.errors import InputError
from edgeq.formats.port import Port
from edgeq.formats.samples import open_samples
from edgeq.formats.tflite.builder import GraphBuilder
from edgeq.quantizer.backends import open_model
from edgeq.quantizer.inputs import open_inputs
from edgeq.quantizer.jobs import PackJob
from edgeq.quantizer.packing import pack
from edgeq.quantizer.request import Request
from tests.tiny_models import bias, save, weights, write_classifier

RANDOM = np.random.default_rng(0)


def picture(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(RANDOM.integers(0, 255, (20, 30, 3), np.uint8)).save(path)


def class_folders(folder):
    for number in range(8):
        picture(folder / f"{number % 4}/{number}.png")
    return folder


def ultralytics(folder):
    for split, count in (("train", 5), ("val", 3)):
        (folder / "labels" / split).mkdir(parents=True)
        for number in range(count):
            picture(folder / f"images/{split}/{number}.png")
            (folder / f"labels/{split}/{number}.txt").write_text(f"{number % 2} 0.5 0.5 0.{number + 2} 0.4\n")
    (folder / "data.yaml").write_text("train: images/train\nval: images/val\nnames: [cat, dog]\n")
    return folder / "data.yaml"


def sound(folder):
    folder.mkdir()
    with wave.open(str(folder / "long.wav"), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(RANDOM.integers(-9000, 9000, 8 * 1024, np.int16).tobytes())
    return folder / "long.wav"


def table(folder):
    folder.mkdir()
    np.savetxt(folder / "rows.csv", RANDOM.normal(size=(8, 1024)), delimiter=",")
    return folder / "rows.csv"


def write_wide_model(path):
    net = GraphBuilder()
    return save(
        net.model(y=net.dense(net.input("x", (1, 1024)), weights(RANDOM, 4, 1024), bias(RANDOM, 4))), path
    )


def contents(*parts):
    """Each sample's bytes with its label, in no order."""
    return sorted(
        (
            inputs[0].tobytes(),
            np.asarray(samples.label(position)).round(5).tolist() if has_labels(samples) else None,
        )
        for samples in parts
        for position, inputs in enumerate(samples)
    )


def has_labels(samples):
    return samples.labels is not None or samples.annotations is not None


@pytest.mark.parametrize(
    ("write_model", "write_samples", "is_split"),
    [
        (write_classifier, class_folders, False),
        (write_classifier, ultralytics, True),
        (write_wide_model, sound, True),
        (write_wide_model, table, None),
    ],
)
def test_packed_samples_read_as_the_originals_and_are_the_same_each_time(
    tmp_path, write_model, write_samples, is_split
):
    source, options = (
        write_model(tmp_path / "model.tflite"),
        {"resize": "letterbox", "channels": "bgr", "sample_rate": 8000},
    )
    request = Request(str(source), str(write_samples(tmp_path / "given")), **options)
    pack(job := PackJob(request, tmp_path / "samples.npz"), print)
    apart = str(job.validation_output) if job.validation_output.exists() else None
    model = open_model(source)
    wanted, got = (
        open_inputs(model, request),
        open_inputs(model, Request(str(source), str(job.output), apart, **options)),
    )
    assert contents(got.calibration, got.verification) == contents(wanted.calibration, wanted.verification)
    assert is_split in (None, bool(apart))
    if apart:
        assert contents(got.verification) == contents(wanted.verification)
    pack(PackJob(request, tmp_path / "again.npz"), print)
    assert (tmp_path / "again.npz").read_bytes() == job.output.read_bytes()


def write_large_model(path, shape):
    net = GraphBuilder()
    return save(net.model(y=net.softmax(net.input("x", shape))), path)


@pytest.mark.parametrize("shape", [(1, 48, 64, 3), (1, 3, 48, 64), (1, 48, 64, 1)])
def test_pictures_are_smaller_and_read_as_the_very_arrays_and_labels(tmp_path, shape):
    source, data = write_large_model(tmp_path / "m.tflite", shape), class_folders(tmp_path / "given")
    scaling = {"image_mean": (1.0, 2.0, 3.0), "image_std": (50.0,)} if 3 in shape else {}
    pack(
        job := PackJob(Request(str(source), str(data), channels="bgr", **scaling), tmp_path / "s.npz"), print
    )
    ports, pictures = open_model(source).inputs, job.picture_outputs[0]
    assert contents(open_samples(pictures, ports)) == contents(open_samples(job.output, ports))
    assert pictures.stat().st_size < job.output.stat().st_size


def test_pictures_of_version_1_are_still_read_and_damaged_ones_are_named(tmp_path):
    stored = dict(np.load(path := Path(__file__).parents[1] / "stored_third_journal/pictures.npz"))
    ports = [Port("x", (1, 4, 4, 3), np.dtype("float32"))]
    (first,), (second,) = open_samples(path, ports)
    assert np.array_equal(first.ravel(), np.arange(48) / 2) and np.array_equal(second, first + 50)
    for key, values in stored.items():
        np.savez(tmp_path / "bad.npz", **stored | {key: values[:-1]})
        with pytest.raises(InputError, match="damaged"):
            list(open_samples(tmp_path / "bad.npz", ports))
