"""Mangled messages give an answer or `Rejected`, and nothing else."""

import json
from pathlib import Path

import pytest

from edgeq.fleet.operator.devices import Device
from edgeq.fleet.orders import Desired
from edgeq.fleet.parsing import parse
from edgeq.fleet.reports import Metrics, State, Status
from edgeq.fleet.signing import Signer, open_order
from edgeq.fleet.wire import Rejected, decode, encode
from tests.endurance.fuzzing import fuzz, mangle_value, writing
from tests.endurance.scale import rounds

ENVELOPE = json.loads((Path(__file__).parent / "stored_v1/desired.json").read_text())
KEYS = {key: key for key in [Signer(bytes(32)).public_key]}
REPORT = {
    "v": 1,
    "tags": ["north"],
    "rejected": {"altered": 1},
    "snapshot": {"thermal": {"celsius": 50}, "battery": {"percent": 9}},
    "models": {"meter": {"active": "int8", "latency_ms": 5, "variants": []}},
}


def mangle(document, chance):
    if chance.random() < 0.5:
        return json.dumps(mangle_value(document, chance)).encode()
    payload = bytearray(json.dumps(document).encode())
    start = chance.randrange(len(payload))
    payload[start : start + chance.randrange(4)] = bytes(
        chance.randrange(1, 140) for _ in range(chance.randrange(3))
    )
    return bytes(payload)


@pytest.fixture
def outcomes(tmp_path):
    def count(document, read):
        make = writing(tmp_path / "payload", lambda chance: mangle(document, chance))
        return fuzz(rounds(2000), make, lambda path: read(path.read_bytes()), Rejected)

    return count


def test_no_mangled_envelope_yields_another_order(outcomes):
    def read(payload):
        assert open_order(payload, KEYS, "default")[0] == json.loads(ENVELOPE["order"])

    assert {"altered", "malformed", "untrusted", "unsigned"} <= set(outcomes(ENVELOPE, read))


def test_a_mangled_desired_state_is_refused_or_names_no_path(outcomes):
    def read(payload):
        desired = parse(Desired, decode(payload))
        assert parse(Desired, decode(encode(vars(desired)))) == desired
        assert not any("/" in each.name + each.id + each.model.file_name for each in desired.releases)

    assert set(outcomes(json.loads(ENVELOPE["order"]), read)) == {"read", "malformed"}


def test_a_mangled_report_still_makes_a_row(outcomes):
    def read(payload):
        reports = (parse(kind, decode(payload), lenient=True) for kind in (Status, State, Metrics))
        json.dumps(Device("pi-1", *reports).to_json(), allow_nan=False)

    assert set(outcomes(REPORT, read)) == {"read", "malformed"}
