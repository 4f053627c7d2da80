"""Datasets and video, from the operator's command to a real daemon's cards."""

import json
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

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
