"""Pictures of a seven-segment meter's digits, drawn from a seed: the demo model's data."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

HEIGHT, WIDTH = 32, 24
DIGITS, FRAMES_A_READING, SENSOR_NOISE = 8, 10, 0.01  # of a recording
# Each segment's two ends, on a digit that spans -1..1 across and -2..2 down.
SEGMENTS = {
    "a": ((-1, -2), (1, -2)),
    "b": ((1, -2), (1, 0)),
    "c": ((1, 0), (1, 2)),
    "d": ((-1, 2), (1, 2)),
    "e": ((-1, 0), (-1, 2)),
    "f": ((-1, -2), (-1, 0)),
    "g": ((-1, 0), (1, 0)),
}
LIT = ("abcdef", "bc", "abdeg", "abcdg", "bcfg", "acdfg", "acdefg", "abc", "abcdefg", "abcdfg")


def _draw(digit: int, rng: np.random.RandomState) -> NDArray[np.float64]:
    rows, columns = np.mgrid[:HEIGHT, :WIDTH]
    across, down = columns - WIDTH / 2 + rng.uniform(-3, 3), rows - HEIGHT / 2 + rng.uniform(-3, 3)
    size, turn, slant = rng.uniform(4, 6), rng.uniform(-0.2, 0.2), rng.uniform(-0.1, 0.25)
    x, y = (across + (turn + slant) * down) / size, (down - turn * across) / size
    thickness = rng.uniform(0.15, 0.35)
    ink = np.zeros((HEIGHT, WIDTH))
    for name, ((left, top), (right, bottom)) in SEGMENTS.items():
        distance = np.hypot(x - x.clip(left, right), y - y.clip(top, bottom))
        # A worn display has faint lit segments, and ghosts of unlit ones.
        strength = rng.uniform(0.45, 1) if name in LIT[digit] else rng.uniform(0, 0.3)
        ink = np.maximum(ink, strength * np.exp(-((distance / thickness) ** 2)))
    glare = rng.uniform(0, 0.6) * np.exp(-((x - rng.uniform(-2, 2)) ** 2 + (y - rng.uniform(-3, 3)) ** 2) / 2)
    light = rng.uniform(0, 0.6) + rng.uniform(-0.01, 0.01) * across + glare
    return np.asarray(light - rng.uniform(0.5, 1.2) * ink + rng.normal(0, rng.uniform(0.03, 0.18), ink.shape))


def draw_digits(count: int, seed: int) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Pictures of 32×24×1 in -1..1, and their digits. The model was trained on seeds from 1000 up."""
    rng = np.random.RandomState(seed)
    digits = rng.randint(len(LIT), size=count).astype(np.int64)
    pictures = np.stack([_draw(digit, rng) for digit in digits.tolist()])
    return pictures.clip(-1, 1).astype(np.float32)[..., None], digits


def draw_recording(frames: int, seed: int) -> NDArray[np.float32]:
    """A fixed camera's frames of a meter, each a batch of its digits. Now and then one digit changes."""
    rng = np.random.RandomState(seed)
    pictures = iter(draw_digits(DIGITS + frames // FRAMES_A_READING + 1, seed)[0])
    shown, recording = np.stack([next(pictures) for _ in range(DIGITS)]), []
    for number in range(frames):
        if number % FRAMES_A_READING == 0:
            shown[rng.randint(DIGITS)] = next(pictures)
        recording.append((shown + rng.normal(0, SENSOR_NOISE, shown.shape)).astype(np.float32))
    return np.stack(recording)
