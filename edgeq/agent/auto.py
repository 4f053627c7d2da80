"""`quantize -p auto`: what the profile's strategy picks for this device now."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import replace

from edgeq.agent.config import load_config
from edgeq.agent.watch import Watch
from edgeq.card import FLOAT, Card
from edgeq.policy.building import tier, wanted_precisions
from edgeq.policy.decide import Decision, decide, felt_pressures


def auto_choice(
    arguments: Namespace, has_samples: bool, min_quality: float | None = None
) -> tuple[list[str], Callable[[Sequence[Card]], Decision]]:
    """The precisions to build, in order, and a function that picks among the cards that came of them.

    `arguments` may have config, profile, sysroot and state_dir. The float source is never picked while
    another card exists, since the user asked for a quantized file. Under no pressure, and with no latency
    budget, the best quality would always be fp16, so the pick is then the first precision in the order.
    """
    watch = Watch(load_config(arguments))
    profile = watch.profile if min_quality is None else replace(watch.profile, min_quality=min_quality)
    order = wanted_precisions(watch.snapshot, watch.conditions, profile, has_samples)

    def choose(cards: Sequence[Card]) -> Decision:
        quantized = [card for card in cards if card.precision != FLOAT] or list(cards)
        good = [card for name in order for card in quantized if card.precision == name]
        good = [card for card in good if card.quality >= max(profile.min_quality, profile.target_quality)]
        if not good or profile.latency_budget_ms or felt_pressures(watch.conditions, profile):
            return decide(quantized, watch.conditions, profile)
        reason = f"the first choice for a {tier(watch.snapshot)}-tier device that keeps the target quality"
        return Decision(good[0], f"No pressure, so {good[0].name}: {reason}.")

    return order, choose
