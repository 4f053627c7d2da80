"""One picture file as a model's input."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from edgeq.errors import InputError
from edgeq.files import require_file
from edgeq.formats.port import Port
from edgeq.formats.samples.fitting import channel_axis, with_sizes
from edgeq.formats.samples.stream import DEFAULT_NORMALISATION, Hints

SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".gif", ".tif", ".tiff", ".ppm", ".pgm")
FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "GIF", "TIFF", "PPM")
MAX_PIXELS = 120_000_000
MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def _geometry(port: Port) -> tuple[int, int, int]:
    a, b, c = with_sizes(port).shape[-3:]
    return (a, b, c) if channel_axis(port) == -1 else (b, c, a)


def _takes_raw_pixels(port: Port, hints: Hints) -> bool:
    return port.dtype.kind != "f" and not (port.scale and hints.normalisation and port.dtype != np.uint8)


def assumptions(port: Port, hints: Hints) -> str:
    height, width, channels = _geometry(port)
    resized = f"Images are resized to {height}×{width} {'grey' if channels == 1 else MODES[channels]}"
    if _takes_raw_pixels(port, hints):
        return f"{resized} and given as {port.dtype.name} pixels."
    mean, deviation = hints.normalisation or DEFAULT_NORMALISATION
    if {len(mean), len(deviation)} - {1, channels}:
        raise InputError(
            f"The model takes {channels} channel(s). Give the mean and std 1 or {channels} values."
        )
    mean_text, deviation_text = (" ".join(f"{value:g}" for value in values) for values in (mean, deviation))
    origin = (
        f"from {hints.normalised_by}"
        if hints.normalisation
        else "assumed; --image-mean and --image-std change it"
    )
    return f"{resized} and normalised as (pixel − {mean_text}) / {deviation_text} ({origin})."


def _pixels(path: Path, height: int, width: int, channels: int) -> NDArray[np.float32]:
    with Image.open(path, formats=FORMATS) as opened:
        if opened.width * opened.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        side = 2 * max(height, width)
        opened.draft(None, (side, side))  # a camera's JPEG decodes faster, and smaller
        image = ImageOps.exif_transpose(opened) or opened
        if image.mode.startswith("I"):  # 16-bit grey, which convert() would clip
            image = Image.fromarray(np.rint(np.asarray(image) / 257).clip(0, 255).astype(np.uint8))
        image = image.convert(MODES[channels]).resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(image, np.float32).reshape(height, width, channels)


def load_image(path: Path, port: Port, hints: Hints) -> NDArray[Any]:
    require_file(path)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            pixels = _pixels(path, *_geometry(port))
    except Image.DecompressionBombError:
        raise InputError(f"{path}: is over the limit of {MAX_PIXELS:,} pixels. Shrink it.") from None
    except (OSError, ValueError, SyntaxError, TypeError):
        raise InputError(f"{path}: is damaged or is no image. Remove or replace it.") from None
    port, axis = with_sizes(port), channel_axis(port) or -1
    if _takes_raw_pixels(port, hints):
        pixels -= 128 * (port.dtype == np.int8)
        return np.moveaxis(pixels, -1, axis).astype(port.dtype, order="C").reshape(port.shape)
    mean, deviation = (np.array(part, np.float32) for part in hints.normalisation or DEFAULT_NORMALISATION)
    return np.ascontiguousarray(port.encode(np.moveaxis((pixels - mean) / deviation, -1, axis)))
