"""The cards of real ladders, as `edgeq add` measured them on an x86-64 machine with VNNI."""

import json
from pathlib import Path

from edgeq.card import Card


def ladder(name):
    lines = (Path(__file__).with_name("ladders") / f"{name}.jsonl").read_text().splitlines()
    return [Card.from_json(json.loads(line)) for line in lines]


def rung(cards, name):
    return next(card for card in cards if card.name == name)
