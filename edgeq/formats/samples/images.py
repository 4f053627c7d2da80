"""Picture files as a model's input."""

from __future__ import annotations

import io
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from edgeq.errors import InputError
from edgeq.files import require_file
from edgeq.formats.port import Port
from edgeq.formats.samples.fitting import at_image_size, channel_axis, with_sizes
from edgeq.formats.samples.stream import DEFAULT_NORMALISATION, UNLABELLED, Hints, Samples
from edgeq.notes import Note

FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "GIF", "TIFF", "PPM")
MAX_PIXELS = 120_000_000
MAX_SIDE = 1_000_000  # resizing takes memory for each row and column, however few the pixels
KEPT_PIXEL_BYTES = 40_000_000  # several passes read each picture, and decoding can take longer than the model
LETTERBOX_GREY = 114
RESIZED = {"stretch": "resized", "letterbox": "letterboxed", "crop": "cropped"}
MODES = {1: "L", 3: "RGB", 4: "RGBA"}


class _ClippedFile(io.BufferedReader):
    """A read allocates all that it asks for, and a decoder asks for whatever a length field says."""

    def read(self, size: int | None = -1) -> bytes:
        return super().read(size and min(size, os.fstat(self.fileno()).st_size))


def geometry(port: Port) -> tuple[int, int, int]:
    a, b, c = with_sizes(port).shape[-3:]
    return (a, b, c) if channel_axis(port) == -1 else (b, c, a)


def _takes_raw_pixels(port: Port, hints: Hints) -> bool:
    return port.dtype.kind != "f" and not (port.scale and hints.normalisation and port.dtype != np.uint8)


def assumptions(port: Port, hints: Hints) -> str:
    height, width, channels = geometry(port)
    colours = "grey" if channels == 1 else hints.channels.upper() if channels == 3 else MODES[channels]
    size = f"{width} wide and {height} high in" if hints.image_size else f"{height}×{width}"
    colours += f" ({hints.sized_by})" if port.free_axes else ""
    resized = f"Images are {RESIZED[hints.resize]} to {size} {colours}"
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


@contextmanager
def _opened(source: Path | bytes) -> Iterator[Image.Image]:
    name = source if isinstance(source, Path) else "A frame"
    if isinstance(source, Path):
        require_file(source)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            file = _ClippedFile(io.FileIO(source)) if isinstance(source, Path) else io.BytesIO(source)
            with file, Image.open(file, formats=FORMATS) as image:
                if image.width * image.height > MAX_PIXELS or max(image.size) > MAX_SIDE:
                    raise Image.DecompressionBombError
                yield image
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise InputError(
            f"{name}: is over the limit of {MAX_PIXELS:,} pixels, or {MAX_SIDE:,} a side. Shrink it."
        ) from None
    except (OSError, ValueError, SyntaxError, TypeError):
        raise InputError(f"{name}: is damaged or is no image. Remove or replace it.") from None


def decoded(source: bytes) -> NDArray[Any]:
    with _opened(source) as image:
        return np.asarray(image)


def upright_size(source: Path | bytes) -> tuple[int, int]:
    with _opened(source) as image:
        is_turned = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (image.height, image.width) if is_turned else image.size


def placement(size: tuple[int, int], frame: tuple[int, int], resize: str) -> tuple[int, int, int, int]:
    """Where a picture lies in the model's input: its left, top, width and height. A crop sticks out."""
    if resize == "stretch":
        return 0, 0, *frame
    scale = (min if resize == "letterbox" else max)(frame[0] / size[0], frame[1] / size[1])
    width, height = (max(round(side * scale), 1) for side in size)
    return (frame[0] - width) // 2, (frame[1] - height) // 2, width, height


def _fitted(
    image: Image.Image, port: Port, resize: str, how: Image.Resampling, fill: int
) -> NDArray[np.uint8]:
    height, width, _ = geometry(port)
    if resize == "crop":
        return np.asarray(ImageOps.fit(image, (width, height), how))
    left, top, *size = placement(image.size, (width, height), resize)
    framed = Image.new(image.mode, (width, height), (fill,) * len(image.getbands()))
    framed.paste(image.resize((size[0], size[1]), how), (left, top))
    return np.asarray(framed)


def load_pixels(source: Path | bytes, port: Port, hints: Hints) -> NDArray[np.uint8]:
    height, width, channels = geometry(port)
    with _opened(source) as image:
        side = 2 * max(height, width)
        image.draft(None, (side, side))  # a camera's JPEG decodes faster, and smaller
        ImageOps.exif_transpose(image, in_place=True)
        image = _in_mode(image, MODES[channels])
        pixels = _fitted(image, port, hints.resize, Image.Resampling.BILINEAR, LETTERBOX_GREY)
    return pixels.reshape(height, width, channels)


def load_mask(path: Path, port: Port, resize: str, is_black_and_white: bool = False) -> NDArray[np.uint8]:
    """Each pixel's class. A palette's colours are only for looking at; its indices are the classes."""
    with _opened(path) as image:
        values = np.asarray(image)
    if values.ndim == 3 and values.shape[2] > 2 and np.ptp(values[..., :3], axis=2).any():
        raise InputError(f"{path}: is in colour. Save each pixel's class number, in grey or with a palette.")
    classes = np.atleast_3d(values)[..., 0].clip(0, UNLABELLED).astype(np.uint8)
    classes = classes // UNLABELLED if is_black_and_white else classes
    return _fitted(Image.fromarray(classes), port, resize, Image.Resampling.NEAREST, UNLABELLED)


def samples_from_pictures(
    origin: Path, pictures: Sequence[Path | bytes], ports: Sequence[Port], hints: Hints
) -> Samples:
    if len(ports) != 1 or channel_axis(ports[0]) is None:
        raise InputError(f"{origin}: holds images, but the model does not take one image. Pass a .npz file.")

    decoded: dict[int, NDArray[np.uint8]] = {}

    def pixels(index: int) -> NDArray[np.uint8]:
        found = decoded[index] if index in decoded else load_pixels(pictures[index], ports[0], hints)
        if (len(decoded) + 1) * found.nbytes <= KEPT_PIXEL_BYTES:
            decoded[index] = found
        return found

    return Samples(
        lambda index: [prepared(pixels(index), ports[0], hints)],
        np.arange(len(pictures)),
        notes=(Note("preparation", assumptions(ports[0], hints)),),
        pixels=pixels,
    )


def prepared(pixels: NDArray[Any], port: Port, hints: Hints) -> NDArray[Any]:
    height, width, _ = pixels.shape
    pixels = (pixels[..., ::-1] if hints.channels == "bgr" and pixels.shape[-1] == 3 else pixels).astype(
        np.float32
    )
    port, axis = with_sizes(at_image_size([port], (width, height))[0]), channel_axis(port) or -1
    if _takes_raw_pixels(port, hints):
        pixels -= 128 * (port.dtype == np.int8)
        return np.moveaxis(pixels, -1, axis).astype(port.dtype, order="C").reshape(port.shape)
    mean, deviation = (np.array(part, np.float32) for part in hints.normalisation or DEFAULT_NORMALISATION)
    rows = pixels.reshape(len(pixels), -1)  # NumPy is slow along an axis of three values
    mean, deviation = (np.tile(part, rows.shape[1] // part.size) for part in (mean, deviation))
    normalised = ((rows - mean) / deviation).reshape(pixels.shape)
    return np.ascontiguousarray(port.encode(np.moveaxis(normalised, -1, axis)))
