"""One picture file as a model's input."""

from __future__ import annotations

import io
import os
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
MAX_SIDE = 1_000_000  # resizing takes memory for each row and column, however few the pixels
MODES = {1: "L", 3: "RGB", 4: "RGBA"}


class _ClippedFile(io.BufferedReader):
    """A read allocates all that it asks for, and a decoder asks for whatever a length field says."""

    def read(self, size: int | None = -1) -> bytes:
        return super().read(size and min(size, os.fstat(self.fileno()).st_size))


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


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    if image.mode.startswith("I"):  # 16-bit grey, which convert() would clip
        image = Image.fromarray(np.rint(np.asarray(image) / 257).clip(0, 255).astype(np.uint8))
    return image if image.mode == mode else image.convert(mode)  # a needless copy may be 480 MB


def _pixels(path: Path, height: int, width: int, channels: int) -> NDArray[np.float32]:
    with _ClippedFile(io.FileIO(path)) as file, Image.open(file, formats=FORMATS) as image:
        if image.width * image.height > MAX_PIXELS or max(image.size) > MAX_SIDE:
            raise Image.DecompressionBombError
        side = 2 * max(height, width)
        image.draft(None, (side, side))  # a camera's JPEG decodes faster, and smaller
        ImageOps.exif_transpose(image, in_place=True)
        resized = _in_mode(image, MODES[channels]).resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(resized, np.float32).reshape(height, width, channels)


def load_image(path: Path, port: Port, hints: Hints) -> NDArray[Any]:
    require_file(path)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            pixels = _pixels(path, *_geometry(port))
    except Image.DecompressionBombError:
        raise InputError(
            f"{path}: is over the limit of {MAX_PIXELS:,} pixels, or {MAX_SIDE:,} a side. Shrink it."
        ) from None
    except (OSError, ValueError, SyntaxError, TypeError):
        raise InputError(f"{path}: is damaged or is no image. Remove or replace it.") from None
    port, axis = with_sizes(port), channel_axis(port) or -1
    if _takes_raw_pixels(port, hints):
        pixels -= 128 * (port.dtype == np.int8)
        return np.moveaxis(pixels, -1, axis).astype(port.dtype, order="C").reshape(port.shape)
    mean, deviation = (np.array(part, np.float32) for part in hints.normalisation or DEFAULT_NORMALISATION)
    return np.ascontiguousarray(port.encode(np.moveaxis((pixels - mean) / deviation, -1, axis)))
