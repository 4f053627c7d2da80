"""Whether a ladder built on this device passes a release's gates."""

from __future__ import annotations

from dataclasses import dataclass
from operator import itemgetter

from edgeq.card import quality_text
from edgeq.fleet.actions import Document
from edgeq.fleet.orders import Gates
from edgeq.fleet.wire import dig

UNQUANTIZED = {"float", "fp16"}  # these keep their quality however badly the model quantizes
LATENCY_NOISE_MS = 1.0


@dataclass(frozen=True)
class GateResult:
    quality: float | None
    latency_ms: float | None
    objection: str | None
    quality_basis: str | None = None


def active_latency_ms(state: Document, name: str) -> float | None:
    active = dig(state, str, "models", name, "active")
    cards = dig(state, list, "models", name, "variants") or []
    return next((dig(card, float, "latency_ms") for card in cards if card["name"] == active), None)


def check_gates(staged: Document, gates: Gates, live_latency_ms: float | None) -> GateResult:
    """Quality is that of the best quantized rung, which the device needs once it is hot or low on battery."""
    quantized = [
        card
        for card in staged["variants"]
        if UNQUANTIZED.isdisjoint((card["precision"], card.get("variant")))
    ]
    latency_ms = staged["chosen"]["latency_ms"]
    if not quantized and staged["refused"]:
        precision, reason = next(iter(staged["refused"].items()))
        cause = reason.split(". ")[0].rstrip(".")  # its fix names options of `quantize`
        objection = (
            f"No quantized variant passed here ({precision}: {cause}). Check the model and its samples."
        )
        return GateResult(None, latency_ms, objection)
    best = max(quantized, key=itemgetter("quality"), default=staged["chosen"])
    gated = min(best, staged["chosen"], key=itemgetter("quality"))
    quality, basis = gated["quality"], gated.get("quality_basis")
    if quality < gates.min_quality:
        objection = (
            f"Quality is {quality_text(quality, basis)} here, under the gate of {gates.min_quality:g}."
        )
        return GateResult(quality, latency_ms, objection, basis)
    return GateResult(quality, latency_ms, latency_failure(latency_ms, gates, live_latency_ms), basis)


def latency_failure(
    latency_ms: float | None, gates: Gates, live_ms: float | None, where: str = "here"
) -> str | None:
    if latency_ms is None:
        return "Latency could not be measured here." if gates.max_latency_ms else None
    if gates.max_latency_ms and latency_ms > gates.max_latency_ms:
        return f"Latency is {latency_ms:.3g} ms {where}, over the gate of {gates.max_latency_ms:g} ms."
    if gates.max_slowdown and live_ms and latency_ms > live_ms * gates.max_slowdown + LATENCY_NOISE_MS:
        return (
            f"Latency is {latency_ms:.3g} ms {where}, over {gates.max_slowdown:g}× the live {live_ms:.3g} ms."
        )
    return None
