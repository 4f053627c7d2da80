"""Samples of every kind reach a device as the same arrays, labels and split that `add` would read."""

import wave

import numpy as np
import pytest
from PIL import Image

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
