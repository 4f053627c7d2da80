"""Whether a card shows that its rung holds a target quality. Free of NumPy, so that the daemon can ask."""

from __future__ import annotations

import math

from edgeq.card import MADE_UP, Card

# A rule of thumb. EfficientNet-Lite0's int8 diverges by 0.005 to 0.03 and keeps 0.99; its int4, by over 0.1.
# A detector's divergence is itself the mAP that it should lose. The other metrics are steady as they are.
LOSS_PER_DIVERGENCE = {None: 0.2, "accuracy": 0.2, "map": 1.0}
FEWEST_SAMPLES = 8  # on fewer, the divergence is luck too


def holds_quality(card: Card, target: float, floor: float) -> bool:
    """The interval decides where it can. Where it spans the target, the steadier divergence does."""
    target = max(target, floor)
    if card.quality_basis == MADE_UP or card.samples < FEWEST_SAMPLES or card.quality < floor:
        return False
    if card.quality_low >= target:
        return True
    if card.quality_low == 0:  # the samples told nothing about it
        return False
    if card.metric not in LOSS_PER_DIVERGENCE:
        return card.quality >= target
    # Accuracy moves in whole samples, so one unlucky sample of a few does not count against a rung.
    reach = card.quality_high if card.metric == "map" else card.quality + 1 / card.samples
    if min(card.quality_high, reach) < target:
        return False
    likely_divergence = card.divergence * (1 + 1 / math.sqrt(card.samples))
    return LOSS_PER_DIVERGENCE[card.metric] * likely_divergence <= 1 - target
