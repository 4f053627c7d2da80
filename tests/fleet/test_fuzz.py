"""Mangled messages give an answer or `Rejected`, and nothing else. EDGEQ_FUZZ_INPUTS sets how many."""

import json
import os
import random
from collections import Counter
from pathlib import Path

from edgeq.fleet.operator.devices import Device, abridge
from edgeq.fleet.orders import Desired
from edgeq.fleet.signing import Signer, open_order
from edgeq.fleet.wire import Rejected, decode

INPUTS = int(os.getenv("EDGEQ_FUZZ_INPUTS", "2000"))
ENVELOPE = json.loads((Path(__file__).parent / "stored_v1/desired.json").read_text())
KEYS = {key: key for key in [Signer(bytes(32)).public_key]}
REPORT = {
    "v": 1,
    "tags": ["north"],
    "rejected": {"altered": 1},
    "snapshot": {"thermal": {"celsius": 50}, "battery": {"percent": 9}},
    "models": {"meter": {"active": "int8", "latency_ms": 5, "variants": []}},
}
ODD = [None, True, -1, 10**400, 1e308, float("nan"), "", "../x", "\ud800", "é" * 99, [], [[]], {}, {"": {}}]


def mangle_value(value, chance):
    if not isinstance(value, dict | list) or not value or chance.random() < 0.1:
        return chance.choice(ODD)
    copy = value.copy()
    place = chance.choice(list(copy)) if isinstance(copy, dict) else chance.randrange(len(copy))
    copy[place] = mangle_value(copy[place], chance)
    return copy


def mangle(document, chance):
    if chance.random() < 0.5:
        return json.dumps(mangle_value(document, chance)).encode()
    payload = bytearray(json.dumps(document).encode())
    start = chance.randrange(len(payload))
    payload[start : start + chance.randrange(4)] = bytes(
        chance.randrange(1, 140) for _ in range(chance.randrange(3))
    )
    return bytes(payload)


def outcomes(document, read):
    chance, seen = random.Random(0), Counter()
    for _ in range(INPUTS):
        try:
            read(mangle(document, chance))
            seen["read"] += 1
        except Rejected as rejection:
            seen[rejection.reason] += 1
    return seen


def test_no_mangled_envelope_yields_another_order():
    def read(payload):
        assert open_order(payload, KEYS, "default")[0] == json.loads(ENVELOPE["order"])

    assert {"altered", "malformed", "untrusted", "unsigned"} <= set(outcomes(ENVELOPE, read))


def test_a_mangled_desired_state_is_refused_or_names_no_path():
    def read(payload):
        desired = Desired.from_json(decode(payload))
        assert Desired.from_json(json.loads(json.dumps(desired.to_json()))) == desired
        assert not any("/" in each.name + each.id + each.model.file_name for each in desired.releases)

    assert set(outcomes(json.loads(ENVELOPE["order"]), read)) == {"read", "malformed"}


def test_a_mangled_report_still_makes_a_row():
    def read(payload):
        abridge(report := decode(payload))
        json.dumps(Device("pi-1", report, report, report).to_json(), allow_nan=False)

    assert set(outcomes(REPORT, read)) == {"read", "malformed"}
