"""One memory budget for all models."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

TYPE_CHECKING = False  # the configuration comes through here, and must load fast
if TYPE_CHECKING:
    from edgeq.card import Card
    from edgeq.device.snapshot import Snapshot

DEFAULT_BUDGET_BYTES = 512_000_000
DEVICE_SHARE = 0.5


def memory_budget(configured_bytes: int, snapshot: Snapshot) -> int:
    total = snapshot.memory.total_bytes
    return min(configured_bytes, int(total * DEVICE_SHARE)) if total else configured_bytes


def footprint_bytes(card: Card) -> int:
    return card.peak_memory_bytes or card.bytes


def share_budget(
    wanted: Mapping[str, Card], choices: Mapping[str, Sequence[Card]], budget_bytes: int
) -> dict[str, int]:
    """A cap for each model that must give way: those that free the most for the least quality go first."""
    held = dict(wanted)

    def price(step: tuple[str, Card]) -> tuple[float, int]:
        now, smaller = held[step[0]], step[1]
        lost = max(0.0, now.deciding_quality - smaller.deciding_quality)
        return lost / (footprint_bytes(now) - footprint_bytes(smaller)), -footprint_bytes(smaller)

    while (total := sum(map(footprint_bytes, held.values()))) > budget_bytes:
        steps = [
            (name, card)
            for name, cards in choices.items()
            for card in cards
            if footprint_bytes(card) < footprint_bytes(held[name])
        ]
        if not steps:
            return {name: footprint_bytes(held[name]) * budget_bytes // total for name in choices}
        name, card = min(steps, key=price)
        held[name] = card
    return {name: footprint_bytes(card) for name, card in held.items() if card is not wanted[name]}
