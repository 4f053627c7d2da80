"""How soon one switch may follow another."""

from __future__ import annotations

from dataclasses import dataclass, replace

from edgeq.card import Card
from edgeq.policy.decide import Decision
from edgeq.policy.profile import Profile
from edgeq.quality.target import holds_floor

HOUR_S = 3600.0
EASING_DWELLS = 3  # a rung that relieves a pressure also hides it, so the way back up is slower
REMEMBERED_SWITCHES = 3600


@dataclass(frozen=True)
class SwitchHistory:
    switched_at_s: tuple[float, ...] = ()
    emergencies: frozenset[str] = frozenset()  # those that the last switch answered


def apply_dwell(
    wanted: Decision, active: Card | None, history: SwitchHistory, profile: Profile, now_s: float
) -> tuple[Decision, SwitchHistory]:
    """The decision to act on: the wanted one, or the active rung while it is too soon to move."""
    if active is None or active.name == wanted.card.name:
        return wanted, history
    recent = tuple(at for at in history.switched_at_s[-REMEMBERED_SWITCHES:] if now_s - at < HOUR_S)
    dwell_s = profile.dwell_s * (EASING_DWELLS if wanted.card.divergence < active.divergence else 1)
    rested = not recent or (now_s - recent[-1] >= dwell_s and len(recent) < profile.switches_per_hour)
    if rested or wanted.emergencies - history.emergencies or not holds_floor(active, profile.min_quality):
        return wanted, SwitchHistory((*recent, now_s), wanted.emergencies)
    reason = f"Staying on {active.name}, as the last switch is too recent. Next: {wanted.reason}"
    return replace(wanted, card=active, reason=reason), history
