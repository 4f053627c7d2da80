"""A sample's photo with a model's answer drawn on it, as inline SVG. Pictures are data URIs in styles."""

from __future__ import annotations

import base64
import colorsys
import io
from collections.abc import Sequence
from html import escape
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edgeq.formats.port import Port
from edgeq.formats.samples import Samples
from edgeq.formats.samples.fitting import channel_axis
from edgeq.quality.task import class_name

LONGEST_SIDE, JPEG_QUALITY = 384, 75
DRAWING_WIDTH, LINE_HEIGHT = 320, 12  # in the units of the SVG
LABELLED_BOXES = 4  # more would hide the photo, so the others are named under the pointer
MASK_OPACITY = 150  # of 255
GOLDEN_RATIO = 0.618  # as a step round the hues, it keeps neighbouring classes apart


def photo_of(samples: Samples, position: int, port: Port) -> Image.Image:
    """As the model saw it. How arrays were normalised is unknown, so they are stretched to 0..255."""
    if samples.pixels:
        pixels = samples.pixels(int(samples.indices[position]))
    else:
        values = np.moveaxis(samples.inputs(position)[0], channel_axis(port) or -1, -1).astype(float)
        pixels = 255 * (values.reshape(values.shape[-3:]) - values.min()) / (np.ptp(values) or 1)
    colours = pixels[..., 0] if pixels.shape[-1] == 1 else pixels[..., :3]
    photo = Image.fromarray(colours.astype(np.uint8))
    photo.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    return photo


def _url(image: Image.Image, kind: str) -> str:
    image.save(file := io.BytesIO(), kind, quality=JPEG_QUALITY)
    return f"url(data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()})"


def _height(photo: Image.Image) -> int:
    return max(1, round(DRAWING_WIDTH * photo.height / photo.width))


def panel(photo: Image.Image, title: str, shapes: str = "", overlay: Image.Image | None = None) -> str:
    """`title` is plain text."""
    layers = [_url(overlay, "png")] if overlay else []
    return (
        f'<div><svg class="photo" viewBox="0 0 {DRAWING_WIDTH} {_height(photo)}" role="img" '
        f'aria-label="{escape(title)}" style="background-image: {", ".join([*layers, _url(photo, "jpeg")])}">'
        f"{shapes}</svg><small>{escape(title)}</small></div>"
    )


def box_shapes(photo: Image.Image, boxes: NDArray[Any], names: Sequence[str], side: str) -> str:
    """`side` is "source" or "variant". The one is labelled at its top and the other at its foot."""
    shapes, frame = [], [DRAWING_WIDTH, _height(photo)] * 2
    for rank, row in enumerate(boxes):
        left, top, right, bottom = row[:4].clip(0, 1) * frame
        width, height = max(right - left, 0), max(bottom - top, 0)
        label = f"{escape(class_name(names, int(row[4])))}: {row[5]:.0%}"
        place = f'x="{left:.1f}" y="{top:.1f}" width="{width:.1f}" height="{height:.1f}"'
        shapes.append(f"<rect {place}><title>{label}</title></rect>")
        if rank < LABELLED_BOXES:
            label_y = top + LINE_HEIGHT - 2 if side == "source" else bottom - 3
            shapes.append(f'<text x="{left + 2:.0f}" y="{label_y:.0f}">{label}</text>')
    return f'<g class="{side}">{"".join(shapes)}</g>'


def _colour(number: int) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb((number - 1) * GOLDEN_RATIO % 1, 0.9, 1))


def mask_overlay(mask: NDArray[np.uint8]) -> Image.Image:
    """Class 0 is taken for the background, and left clear."""
    palette = np.array([(*_colour(number), MASK_OPACITY if number else 0) for number in range(256)], np.uint8)
    overlay = Image.fromarray(palette[mask])
    overlay.thumbnail((LONGEST_SIDE, LONGEST_SIDE), Image.Resampling.NEAREST)
    return overlay


def mask_legend(masks: Sequence[NDArray[np.uint8]], names: Sequence[str]) -> str:
    return " ".join(
        f'<span style="color: rgb{_colour(number)}">■</span>&nbsp;{escape(class_name(names, number))}'
        for number in np.unique(masks).tolist()
        if number
    )
