"""Drawn stand-ins for photos, for a still camera and for the night, as pixels from 0 to 255."""

import numpy as np
from PIL import Image, ImageDraw

from edgeq.formats.tflite.builder import GraphBuilder
from tests.tiny_models import bias, weights

SIDE = 48


def photo(seed, side=4 * SIDE):
    rng = np.random.default_rng(seed)
    image = Image.new("RGB", (side, side), tuple(rng.integers(0, 256, 3).tolist()))
    draw = ImageDraw.Draw(image)
    for radius in np.geomspace(0.4, 0.03, 60) * side:
        x, y = rng.uniform(0, side, 2)
        colour = (rng.uniform(0, 255) + rng.normal(0, 35, 3)).clip(0, 255).astype(int)
        draw.ellipse((x - radius, y - radius, x + radius, y + radius), tuple(colour.tolist()))
    return image


def _sized(image, box=None):
    return np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, box))


def photos(count, seed=0):
    return np.array([_sized(photo(seed + n)) for n in range(count)])


def crops(count, seed=0):
    image, rng, found = photo(seed), np.random.default_rng(seed), []
    for share in rng.uniform(0.6, 1, count):
        left, top = rng.uniform(0, 1 - share, 2)
        found.append(_sized(image, tuple(image.width * x for x in (left, top, left + share, top + share))))
    return np.array(found)


def frames(count, seed=0):
    """Someone walks by, the exposure drifts, and the sensor is noisy."""
    rng, found = np.random.default_rng(seed), np.repeat(photos(1, seed), count, 0).astype(float)
    for frame in found:
        left = rng.integers(SIDE - 8)
        frame[10:40, left : left + 8] = rng.uniform(0, 255, 3)
        frame *= rng.uniform(0.85, 1)
    return _pixels(found + rng.normal(0, 2, found.shape))


def at_night(pixels):
    return _pixels(0.2 * pixels + np.random.default_rng(0).normal(0, 1, pixels.shape))


def _pixels(values):
    return values.round().clip(0, 255).astype(np.uint8)


def prepared(pixels):
    return (pixels / 255).astype(np.float32)


def feature_model():
    """Its activations grow with the light, and its output is judged by its values."""
    rng, net = np.random.default_rng(0), GraphBuilder()
    x = net.input("image", (1, SIDE, SIDE, 3))
    for outputs, inputs in ((24, 3), (24, 24), (24, 24)):
        x = net.conv(x, weights(rng, outputs, 3, 3, inputs), bias(rng, outputs), stride=2, activation="relu")
    return net.model(y=net.conv(x, weights(rng, 5, 6, 6, 24), bias(rng, 5), stride=6))
