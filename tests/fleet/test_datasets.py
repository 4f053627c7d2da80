"""Datasets and video, from the operator's command to a real daemon's cards."""

import json
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from edgeq.fleet.device import inbox, releases
from edgeq.store.store import Store
from tests.fleet.yard import LENIENT, Recordings
from tests.tiny_models import save
from tests.vision_models import CELL, SIDE, detector, segmenter, write_photos

NAMES = ("red", "green")


def take_squares(root):
    """Each photo's (class, left, top), in place of its YOLO labels."""
    squares = {}
    for path in sorted((root / "labels").iterdir()):
        rows = np.loadtxt(path, ndmin=2)
        squares[path.stem] = [
            (int(kind), int(x * SIDE - CELL / 2), int(y * SIDE - CELL / 2)) for kind, x, y, *_ in rows
        ]
        path.unlink()
    return squares


def as_coco(root, squares):
    document = {
        "images": [{"id": stem, "file_name": f"{stem}.png"} for stem in squares],
        "categories": [{"id": kind + 1, "name": name} for kind, name in enumerate(NAMES)],
        "annotations": [
            {"image_id": stem, "category_id": kind + 1, "bbox": [left, top, CELL, CELL]}
            for stem in squares
            for kind, left, top in squares[stem]
        ],
    }
    (root / "instances.json").write_text(json.dumps(document))
    return root / "instances.json"


def as_voc(root, squares):
    for stem in squares:
        objects = "".join(
            f"<object><name>{NAMES[kind]}</name><bndbox><xmin>{left}</xmin><ymin>{top}</ymin>"
            f"<xmax>{left + CELL}</xmax><ymax>{top + CELL}</ymax></bndbox></object>"
            for kind, left, top in squares[stem]
        )
        (root / f"labels/{stem}.xml").write_text(f"<annotation>{objects}</annotation>")
    return root


def as_masks(root, squares):
    (root / "masks").mkdir()
    for stem in squares:
        mask = np.zeros((SIDE, SIDE), np.uint8)
        for kind, left, top in squares[stem]:
            mask[top : top + CELL, left : left + CELL] = kind + 1
        Image.fromarray(mask).save(root / f"masks/{stem}.png")
    return root


def as_video(root, squares):
    if not shutil.which("ffmpeg"):
        pytest.skip("needs ffmpeg")
    words = ["ffmpeg", "-v", "error", "-framerate", "5", "-i", root / "images/%03d.png", root / "clip.mp4"]
    subprocess.run(words, check=True, stdin=subprocess.DEVNULL)
    return root / "clip.mp4"


@pytest.mark.parametrize(
    ("convert", "model", "metric", "basis"),
    [
        (as_coco, detector, "map", "labels"),
        (as_voc, detector, "map", "labels"),
        (as_masks, segmenter, "miou", "labels"),
        (as_video, detector, "map", "agreement"),
    ],
)
def test_a_device_judges_by_the_labels_that_were_deployed(yard, tmp_path, convert, model, metric, basis):
    yard.files = replace(
        yard.files, recordings=Recordings(tmp_path)
    )  # so that no other test's job is replayed
    box, root = yard.box("a"), write_photos(tmp_path / "photos", 32)
    data, source = convert(root, take_squares(root)), save(model(), tmp_path / "model.tflite")
    ran = yard.fleet("deploy", "m", source, "--data", data, "--image-mean", 0, "--image-std", 255, *LENIENT)
    assert ran.json["counts"] == {"live": 1}
    card = Store(box.state).live("m")[1].card("int8")
    assert (card.metric, card.quality_basis) == (metric, basis) and card.quality > 0.9


@pytest.mark.slow
def test_a_video_travels_as_a_few_small_pictures_and_an_older_device_gets_them_as_arrays(yard, tmp_path):
    if not shutil.which("ffmpeg"):
        pytest.skip("needs ffmpeg")
    yard.files = replace(yard.files, recordings=Recordings(tmp_path))
    new, old = yard.box("new"), yard.box("old", start=False)
    with pytest.MonkeyPatch.context() as earlier:
        earlier.setattr(inbox, "PROTOCOL", 4)
        earlier.setattr(releases, "PROTOCOL", 4)
        old.start()
    photos, video = write_photos(tmp_path / "photos", 6) / "images", tmp_path / "still.mp4"
    words = ["ffmpeg", "-v", "error", "-framerate", "0.2", "-i", photos / "%03d.png", "-r", "10"]
    subprocess.run([*words, "-vf", "noise=alls=6:allf=t", video], check=True, stdin=subprocess.DEVNULL)
    source = save(detector(), tmp_path / "model.tflite")
    deploy = ("deploy", "m", source, "--data", video, "--image-mean", 0, "--json", "--max-slowdown", "off")

    raw = yard.fleet(*deploy, "--image-std", 1, "--dry-run", "--device", "new")
    assert "still.mp4" in raw.err and ".npz" not in raw.err and "--eval" not in raw.err
    ran = yard.fleet(*deploy, "--image-std", 255, "--no-check", "--min-quality", 0.5)
    assert ran.json["counts"] == {"live": 2}
    sent = {}
    for box in (new, old):
        release = (store := Store(box.state)).live("m")[1]
        sent[box] = store.release_folder("m", release.id) / release.samples
    assert len(np.load(sent[old])["x"]) < 100 and sent[new].stat().st_size < sent[old].stat().st_size / 2
    assert raw.json["bytes"] < ran.json["bytes"]
