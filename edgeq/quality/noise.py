"""The smooth measure that searches use in place of quality."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.quality.judge import WORST_DIVERGENCE, agreements
from edgeq.quality.scores import (
    Outputs,
    Vector,
    class_output,
    kl_divergence,
    log_scores,
    softmax,
)
from edgeq.runtime.outputs import comparable

VANISHED = 2.0**-120
LOSS_PER_DIVERGENCE = 0.25  # a half for two classes; with many, much of it falls on hopeless ones
RIVALS = 3  # the classes that compete with the top one


def _rival_noise(wanted: NDArray[Any], got: NDArray[Any], reference: NDArray[Any], weights: Vector) -> float:
    """The mean square change of the gaps between the top logit and its rivals."""
    before, after = (log_scores(x, reference, VANISHED) for x in (wanted, got))
    ranked = np.argsort(-before)[:, : RIVALS + 1]
    before, after = (np.take_along_axis(x, ranked, 1) for x in (before, after))
    changes = np.square((after - before)[:, 1:] - (after - before)[:, :1])
    # A probability that was rounded to zero says nothing about its logit.
    known = (np.minimum(before, after)[:, 1:] != np.log(VANISHED)) * weights[:, None]
    if known.any():
        return float(np.average(changes, weights=known))
    return float(np.average(kl_divergence(softmax(before), softmax(after)), weights=weights))


class NoiseMeasure:
    """Its noise adds up over layers, and is steady on a few samples."""

    def __init__(self, reference: Outputs, labels: NDArray[np.int64] | None, weights: Vector) -> None:
        self._reference, self._weights = reference, weights
        self._scored = class_output(reference, labels)
        if self._scored is None:
            self._scored = class_output(reference, None)

    def noise(self, outputs: Outputs) -> float:
        """For outputs on the first samples: the variance between rival logits, or the relative error."""
        count = len(outputs[0])
        reference, weights = [x[:count] for x in self._reference], self._weights[:count]
        if not comparable(reference, outputs):
            return WORST_DIVERGENCE
        noises = [0.0]
        for n, (wanted, got) in enumerate(zip(reference, outputs, strict=True)):
            if n == self._scored:
                noises.append(_rival_noise(wanted, got, self._reference[n], weights))
            elif wanted.size:
                noises += [view.divergence for view in agreements(wanted, got, weights)]
        return min(max(noises), WORST_DIVERGENCE)

    def expected_loss(self, noise: float) -> float:
        """The quality that this much noise should cost, over all of the reference's samples."""
        if self._scored is None or not noise:
            return math.sqrt(noise)
        scores = self._reference[self._scored]
        logits = -np.sort(-log_scores(scores, scores))
        p, margins = softmax(logits), logits[:, :1] - logits[:, 1 : RIVALS + 1]
        # Few samples lie near a tie, so their margins are blurred; the cost grows with the variance.
        blurred = max(noise, 0.5)
        swaps = np.vectorize(math.erfc)(margins / math.sqrt(2 * blurred)) / 2
        by_margins = self._weights @ (swaps * (p[:, :1] - p[:, 1 : RIVALS + 1])).sum(1) * noise / blurred
        # The samples may hold hardly any ties by chance, which the divergence does not depend on.
        by_divergence = LOSS_PER_DIVERGENCE * self._weights @ (1 - (p**2).sum(1)) * noise / 4
        loss = max(by_margins, by_divergence) / (self._weights @ p[:, 0])
        return max(float(loss), math.sqrt(noise) * (len(self._reference) > 1))
