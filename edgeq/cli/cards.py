"""Cards as a table."""

from __future__ import annotations

from collections.abc import Sequence

from edgeq.api.tables import card_table
from edgeq.card import Card
from edgeq.cli.output import print_table


def print_cards(cards: Sequence[Card], active: str | None = None) -> None:
    print_table(*card_table(cards, active))
