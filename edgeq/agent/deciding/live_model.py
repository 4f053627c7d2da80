"""A model that is live, with the rungs that it can run now."""

from __future__ import annotations

from dataclasses import dataclass

from edgeq.card import Card
from edgeq.runtime.backends import Backend
from edgeq.store.checks import Checks, WrongRung
from edgeq.store.records import Entry, Release


@dataclass(frozen=True)
class LiveModel:
    """A live model as last read."""

    entry: Entry
    release: Release
    cards: list[Card]  # those whose file is whole and whose back end is the one that was verified
    backends: dict[str, Backend]
    wrong: tuple[WrongRung, ...] = ()

    def finding_against(self, card: Card | None) -> WrongRung | None:
        return Checks(self.wrong).against(self.release, card)

    @property
    def trusted(self) -> list[Card]:
        """The cards to choose from. With the source damaged, a wrong rung is better than none."""
        return [card for card in self.cards if not self.finding_against(card)] or self.cards

    def file_of(self, card: Card) -> str:
        return f"releases/{self.release.id}/{self.release.variants[card.variant].file}"

    @property
    def pinned(self) -> Card | None:
        """Where the pinned rung's back end is gone, the same variant on the CPU. Never a wrong rung."""
        by_name = {card.name: card for card in self.trusted}
        return by_name.get(self.entry.pinned or "") or by_name.get(self.entry.pinned_variant or "")

    @property
    def active(self) -> Card | None:
        now = self.entry.active
        running = (
            card for card in self.cards if now and (card.name, self.file_of(card)) == (now.rung, now.file)
        )
        return next(running, None)
