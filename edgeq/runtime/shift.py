"""Whether two sets of inputs differ in the ways that spoil a calibration: range, level and contrast."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

RANGE_RATIO = 1.5
OUTLIER_SHARE = 0.1  # fewer samples than this beyond the range are accidents, not a drift
EFFECT_SIZE = 1.0  # in standard deviations between samples
CERTAINTY = 4.5  # in standard errors, since the test is repeated for as long as the device runs
LEAST_CHANGE = 0.02  # of the range
MAX_CHANNELS = 4

Summary = NDArray[np.float64]  # samples × (low, high, mean, deviation) × channels


def summarise(samples: Iterable[Sequence[NDArray[Any]]]) -> list[Summary]:
    """One summary for each of the model's inputs."""

    def figures(array: NDArray[Any]) -> list[NDArray[Any]]:
        channels = array.shape[-1] if array.ndim > 2 and array.shape[-1] <= MAX_CHANNELS else 1
        values = array.reshape(-1, channels).astype(np.float64)
        return [values.min(0), values.max(0), values.mean(0), values.std(0)]

    rows = [[figures(array) for array in sample] for sample in samples]
    return [np.array(column) for column in zip(*rows, strict=True)]


def describe_shift(before: Summary, now: Summary) -> str | None:
    low, high = before[:, 0].min(), before[:, 1].max()
    span = (high - low) or 1e-12
    reach = np.maximum(high, now[:, 1].max(1)) - np.minimum(low, now[:, 0].min(1))
    wider = np.mean(reach > RANGE_RATIO * span) > OUTLIER_SHARE
    usual_low, usual_high = np.quantile(before[:, 0], 0.1), np.quantile(before[:, 1], 0.9)
    narrower = (now[:, 1].max() - now[:, 0].min()) * RANGE_RATIO < usual_high - usual_low
    if wider or narrower:
        return f"they run from {now[:, 0].min():.3g} to {now[:, 1].max():.3g}, not {low:.3g} to {high:.3g}"
    for row, label in ((2, "level"), (3, "contrast")):
        old, new = before[:, row], now[:, row]
        change = np.abs(new.mean(0) - old.mean(0))
        spread = np.sqrt((old.var(0) + new.var(0)) / 2)
        error = np.sqrt(old.var(0) / len(old) + new.var(0) / len(new))
        moved = (
            (change > EFFECT_SIZE * spread) & (change > CERTAINTY * error) & (change > LEAST_CHANGE * span)
        )
        if moved.any():
            channel = int(np.argmax(change * moved))
            return f"their {label} is {new[:, channel].mean():.3g}, not {old[:, channel].mean():.3g}"
    return None
