"""Whether a ladder built on this device passes a release's gates."""

from __future__ import annotations

from dataclasses import dataclass

from edgeq.card import quality_text
from edgeq.fleet.actions import Ladder
from edgeq.fleet.orders import Gates
from edgeq.fleet.wire import MAX_TEXT

UNQUANTIZED = {"float", "fp16"}  # these keep their quality however badly the model quantizes
LATENCY_NOISE_MS = 1.0


@dataclass(frozen=True)
class GateResult:
    message: str  # the objection, if there is one
    latency_ms: float | None
    quality: float | None = None
    quality_basis: str | None = None


def check_gates(ladder: Ladder, gates: Gates, live_latency_ms: float | None) -> GateResult:
    """Quality is that of the best quantized rung, which the device needs once it is hot or low on battery."""
    quantized = [card for card in ladder.variants if UNQUANTIZED.isdisjoint((card.precision, card.variant))]
    latency_ms = ladder.chosen.latency_ms
    if not quantized and ladder.refused:
        precision, reason = next(iter(ladder.refused.items()))
        cause = reason.split(". ")[0].rstrip(".")  # its fix names options of `quantize`
        text = f"No quantized variant passed here ({precision}: {cause}). Check the model and its samples."
        return GateResult(text[:MAX_TEXT], latency_ms)
    best = max(quantized, key=lambda card: card.quality, default=ladder.chosen)
    gated = min(best, ladder.chosen, key=lambda card: card.quality)
    objection = latency_failure(latency_ms, gates, live_latency_ms)
    if gated.quality < gates.min_quality:
        quality = quality_text(gated.quality, gated.quality_basis)
        objection = f"Quality is {quality} here, under the gate of {gates.min_quality:g}."
    return GateResult(objection or "", latency_ms, gated.quality, gated.quality_basis)


def latency_failure(
    latency_ms: float | None, gates: Gates, live_ms: float | None, where: str = "here"
) -> str | None:
    if latency_ms is None:
        return "Latency could not be measured here." if gates.max_latency_ms else None
    measured = f"Latency is {latency_ms:.3g} ms {where}"
    if gates.max_latency_ms and latency_ms > gates.max_latency_ms:
        return f"{measured}, over the gate of {gates.max_latency_ms:g} ms."
    if gates.max_slowdown and live_ms and latency_ms > live_ms * gates.max_slowdown + LATENCY_NOISE_MS:
        return f"{measured}, over {gates.max_slowdown:g}× the live {live_ms:.3g} ms."
    return None
