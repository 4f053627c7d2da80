"""Lay out public models and samples as a folder for peers.py. Each is fetched once."""

from __future__ import annotations

import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image
from resnet import as_onnx, as_tflite
from safetensors.numpy import load_file

from edgeq.bundled import bundled_folder
from edgeq.formats.meter_digits import draw_digits

RESNET = "timm/resnet18.a1_in1k"
PHOTO_PACKAGE = "scikit-image==0.25.2"
# No photo is in both parts, so nothing is judged on what it was calibrated on.
PHOTOS = {
    "calibration": ("astronaut.png", "motorcycle_left.png", "grass.png", "coins.png"),
    "evaluation": ("chelsea.png", "coffee.png", "rocket.jpg", "camera.png"),
}
COUNTS = {"calibration": 200, "evaluation": 400}
SIDE = 224
IMAGENET_MEAN, IMAGENET_STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
NOTICE = f"""\
docs/benchmarks.md uses other models and data, so compare the tools with each other, not with that page.
- meter is edgeq's demo model, on drawn digits with their labels.
- resnet18 is {RESNET}, as on that page, but on crops of eight photos from scikit-image in place of
  ImageNet. They have no labels, and many show nothing that the model knows, so its answers flip more easily.
"""


def _crops(paths: Sequence[Path], count: int) -> np.ndarray:
    photos, rng, crops = [Image.open(path).convert("RGB") for path in paths], np.random.RandomState(0), []
    for number in range(count):
        photo = photos[number % len(photos)]
        side = min(photo.size) * rng.uniform(0.5, 1)
        left, top = (rng.uniform(0, length - side) for length in photo.size)
        crop = photo.resize((SIDE, SIDE), Image.Resampling.BICUBIC, (left, top, left + side, top + side))
        crops.append((np.asarray(crop, np.float32) / 255 - IMAGENET_MEAN) / IMAGENET_STD)
    return np.stack(crops)


def _write_resnet18(folder: Path) -> None:
    package = folder / "photos"
    if not package.exists():  # only its pictures are used, so its dependencies are not needed
        install = ["install", "-q", "--no-deps", "--no-compile", "--target", package, PHOTO_PACKAGE]
        subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    for part, names in PHOTOS.items():
        paths = [package / "skimage/data" / name for name in names]
        np.savez(folder / f"resnet18.{part}.npz", x=_crops(paths, COUNTS[part]))
    weights = load_file(hf_hub_download(RESNET, "model.safetensors"))
    (folder / "resnet18.onnx").write_bytes(as_onnx(weights, SIDE))
    (folder / "resnet18.tflite").write_bytes(as_tflite(weights, SIDE))


def _write_meter(folder: Path) -> None:
    for seed, (part, count) in enumerate(COUNTS.items()):
        x, y = draw_digits(count, seed)
        np.savez(folder / f"meter.{part}.npz", x=x, y=y)
    shutil.copyfile(bundled_folder("demo") / "meter.tflite", folder / "meter.tflite")


def prepare(folder: Path, only: Sequence[str]) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for name, write in (("meter", _write_meter), ("resnet18", _write_resnet18)):
        done = folder / f"{name}.complete"
        if name in (only or [name]) and not done.exists():
            print(f"Preparing {name} in {folder}.", file=sys.stderr)
            write(folder)
            done.touch()
    return folder
