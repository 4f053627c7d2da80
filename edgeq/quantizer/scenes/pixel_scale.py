"""Whether samples are pictures, and which of their values stand for black and for white."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.formats.port import Port
from edgeq.formats.samples import Hints, Samples
from edgeq.formats.samples.fitting import channel_axis
from edgeq.formats.samples.stream import DEFAULT_NORMALISATION
from edgeq.kernels import likeness
from edgeq.kernels.linear import Floats

IMAGENET = ([123.675, 116.28, 103.53], [58.395, 57.12, 57.375])
FOR_ANY_COLOURS = (Hints(([0.0], [255.0])), Hints(([127.5], [127.5])), Hints(([0.0], [1.0])))
USUAL = (
    *FOR_ANY_COLOURS,
    Hints(IMAGENET),
    Hints(([103.94, 116.78, 123.68], [1.0]), channels="bgr"),  # Caffe's
    Hints(([0.0], [255.0]), channels="bgr"),
)
NEAR_USUAL = (Hints(([128.0], [128.0])), Hints(([128.0], [1.0])))
LOOKED_AT, ROWS_LOOKED_AT = 16, 4  # samples, and rows of each
SLACK = 0.04  # of the range, by which values may stick out: data sets' means differ a little
WHOLE = 0.02  # a pixel is this near to a whole number
FEWEST_LEVELS = 4  # fewer are a mask or a board game, which no light changes, or else a covered lens
LARGEST_BOARD = 19
SHORTEST_SIDE = 8  # with less, it is a few sensors over time
LEAST_SPAN = 0.08  # of a preparation's range. Values that fill less were prepared in another way


@dataclass(frozen=True, eq=False)
class PixelScale:
    port: Port
    black: Floats  # one value, or one for each channel
    white: Floats

    def _to_planes(self, planes: NDArray[Any]) -> Floats:
        """From the port's values with the channels first, to values from 0 to 1."""
        result: Floats = np.subtract(planes, self.black[:, None, None], dtype=np.float32, order="C")
        result /= (self.white - self.black)[:, None, None]
        return result

    def picture(self, values: NDArray[Any]) -> Floats:
        """Channels × rows × columns, from 0 to 1. NumPy is slow along a last axis of three values."""
        return self._to_planes(np.moveaxis(_channels_last(values, self.port), -1, 0))

    def thumbnail(self, values: NDArray[Any]) -> Floats:
        return self._to_planes(likeness.thumbnail(_channels_last(values, self.port)))

    def values(self, picture: Floats, like: NDArray[Any]) -> NDArray[Any]:
        planes = picture.clip(0, 1) * (self.white - self.black)[:, None, None] + self.black[:, None, None]
        if like.dtype.kind != "f":
            limits = np.iinfo(like.dtype)
            planes = np.rint(planes).clip(limits.min, limits.max)
        arranged = np.stack(list(planes), -1) if channel_axis(self.port) == -1 else planes
        return arranged.astype(like.dtype, copy=False).reshape(like.shape)


def _channels_last(values: NDArray[Any], port: Port) -> NDArray[Any]:
    return np.moveaxis(values.reshape(values.shape[-3:]), channel_axis(port) or -1, -1)


def _scale_of(port: Port, hints: Hints) -> PixelScale:
    mean, deviation = (np.array(part, np.float32) for part in hints.normalisation or DEFAULT_NORMALISATION)
    ends = np.array([-mean / deviation, (255 - mean) / deviation])
    if port.dtype.kind != "f":
        ends = ends / np.float32(port.scale) + port.zero_point
    return PixelScale(port, *ends)


def _pixels(scale: PixelScale, seen: Floats) -> Floats | None:
    """The values as pixels from 0 to 255, if they fit."""
    if len(scale.black) not in (1, seen.shape[1]):
        return None
    shares = (seen - scale.black) / (scale.white - scale.black)
    return 255 * shares if shares.min() >= -SLACK and shares.max() <= 1 + SLACK else None


def _span(scale: PixelScale) -> float:
    return float(np.mean(scale.white - scale.black))


def _guessed(port: Port, seen: Floats, looks_like_a_photo: bool) -> PixelScale | None:
    """Dark pictures fit several preparations. The right one gives whole pixels, unless they were resized."""
    scales = (_scale_of(port, hints) for hints in (*USUAL, *NEAR_USUAL))
    fitting = [(scale, pixels) for scale in scales if (pixels := _pixels(scale, seen)) is not None]
    if whole := [scale for scale, pixels in fitting if np.abs(pixels - np.rint(pixels)).max() < WHOLE]:
        return max(whole, key=_span)
    if not looks_like_a_photo:
        return None
    filled = [scale for scale, pixels in fitting if np.ptp(pixels) >= 255 * LEAST_SPAN]
    own = PixelScale(port, seen.min(keepdims=True)[0], seen.max(keepdims=True)[0])
    return min(filled, key=_span, default=own)


def pixel_scale(samples: Samples, port: Port, hints: Hints) -> PixelScale | None:
    """None where the first input is no picture, though it may have the shape of one, as a spectrogram has."""
    is_codes = port.dtype in (np.uint8, np.int8)
    if channel_axis(port) is None or not (is_codes or port.dtype.kind == "f"):
        return None
    positions = np.linspace(0, len(samples) - 1, min(LOOKED_AT, len(samples))).astype(int)
    pictures = (_channels_last(samples.inputs(position)[0], port) for position in positions)
    rows: list[Floats] = []
    for picture in pictures:
        height, width, channels = picture.shape
        rows += list(picture[:: -(-height // ROWS_LOOKED_AT)].astype(np.float32))
    seen = np.concatenate(rows)
    is_stated = samples.pixels is not None or hints.normalisation is not None
    # Neighbouring pixels are alike, and a spectrogram is seldom square.
    is_smooth = np.mean(np.square(np.diff(seen, axis=0))) < seen.var()
    levels = 1 + np.count_nonzero(np.diff(np.sort(seen, axis=None)))
    is_sensor_noise = not is_smooth and channels == 3 and min(height, width) > LARGEST_BOARD
    is_mask = levels < FEWEST_LEVELS and not is_sensor_noise
    if not is_stated and (is_mask or min(height, width) < SHORTEST_SIDE):
        return None
    looks_like_a_photo = bool(is_smooth) and (channels > 1 or height == width)
    if is_codes and not (port.dtype == np.int8 and port.scale and hints.normalisation):
        limits = np.iinfo(port.dtype)
        codes = PixelScale(port, *np.array([[limits.min], [limits.max]], np.float32))
        return codes if is_stated or looks_like_a_photo or channels > 1 else None
    stated = _scale_of(port, hints)
    if is_codes or (is_stated and _pixels(stated, seen) is not None):
        return stated
    return _guessed(port, seen, looks_like_a_photo)
