"""Signals: sound or pictures that the model gives back cleaned, enlarged or rebuilt."""

from __future__ import annotations

import math

from edgeq.quality.task import Evidence, Task
from edgeq.quality.values import Values

FEWEST_VALUES = 64


class Signal(Values):
    """Quality is 1 − 10^(−SNR/20), so 0.9 is 20 dB and 0.99 is 40 dB."""

    name, metric, metric_text = "signal", "snr", "its signal-to-noise ratio (0.9 is 20 dB, 0.99 is 40 dB)"

    @classmethod
    def recognise(cls, evidence: Evidence, asked: bool) -> Task | None:
        first = evidence.answers[0][0]
        if first.dtype.kind != "f":
            return None
        is_like_input = bool(evidence.inputs) and first.size == math.prod(evidence.inputs[0].shape)
        is_picture = evidence.picture_size and first.ndim == 4 and 3 in (first.shape[1], first.shape[3])
        return (
            cls(evidence, 0)
            if asked or (first.size >= FEWEST_VALUES and (is_like_input or is_picture))
            else None
        )
