import json
import random
import shutil
from base64 import b64encode

import psutil
import pytest

from edgeq.errors import InputError
from edgeq.files import sha256_of
from edgeq.fleet.device import inbox, transfers
from edgeq.fleet.orders import Blob, Desired, DesiredRelease, Gates
from edgeq.fleet.signing import Signer
from edgeq.fleet.wire import CHUNK_BYTES, encode
from tests.broker import wait_for
from tests.fleet.pretend import write_model

TOPIC = "edgeq/v1/default/pi-1/"


def unpin(counter, **more):
    return {"id": f"c{counter}", "counter": counter, "command": "unpin", "arguments": ["meter"], **more}


def desiring(model, revision=1):
    blob = Blob(sha256_of(model), model.stat().st_size, ".tflite")
    return vars(Desired(revision, (DesiredRelease("r1", "meter", blob, None, Gates()),)))


def chunk(model, index, content=None):
    content = content or model.read_bytes()[index * CHUNK_BYTES :][:CHUNK_BYTES]
    return encode({"sha256": sha256_of(model), "index": index, "data": b64encode(content).decode()})


def chunk_topic(model, index):
    return f"edgeq/v1/default/_shelf/blob/{sha256_of(model)}/{index}"


def test_bad_messages_change_nothing_are_counted_and_leave_the_device_obeying(site):
    device, wire = site.device("pi-1"), site.broker.subscribe(TOPIC + "result")
    wire.publish(TOPIC + "cmd", taken := site.order("pi-1", "cmd", **unpin(10)))
    site.wait_device("pi-1", lambda reported: reported.state.commands == {"c10": "done"})
    ledger = (device.folder / "fleet/ledger.json").read_bytes()
    good = site.order("pi-1", "cmd", **unpin(11))
    stranger = Signer(bytes(32))
    address = {"fleet": "default", "device": "pi-1", "kind": "cmd"}
    forged_handover = {
        "from": site.home.read_signer().public_key,
        "to": stranger.public_key,
        "signature": "AAAA",
    }
    bad = {
        "unsigned": [encode(address | unpin(11))],
        "untrusted": [stranger.sign(address | unpin(11))],
        "altered": [
            good.replace(b"meter", b"other"),
            Signer(bytes(32), (forged_handover,)).sign(address | unpin(11)),
        ],
        "replayed": [taken, site.order("pi-1", "cmd", **unpin(9))],
        "misaddressed": [
            site.order("pi-2", "cmd", **unpin(11)),
            site.order("pi-1", "cmd", **unpin(11, fleet="other")),
            site.order("pi-1", "desired", **unpin(11)),
        ],
        "oversized": [good + b" " * 200_000],
        "malformed": [
            b"\xff\x00",
            b"[" * 100_000,
            b'{"v":2}',
            site.order("pi-1", "cmd", **unpin(11, arguments=["../../etc"])),
            site.order("pi-1", "cmd", **unpin(11, arguments=[])),
        ],
    }
    for payloads in bad.values():
        for payload in payloads:
            wire.publish(TOPIC + "cmd", payload)
    wire.publish(TOPIC + "blob", encode({"sha256": "0" * 64, "index": 0, "data": ""}))
    counts = {reason: len(payloads) for reason, payloads in bad.items()} | {"unasked": 1}
    site.wait_device("pi-1", lambda reported: reported.state.rejected == counts)
    assert len(device.log()) == 1 and (device.folder / "fleet/ledger.json").read_bytes() == ledger
    wire.publish(TOPIC + "cmd", good)
    wait_for(lambda: len(device.log()) == 2)


def test_a_huge_message_is_not_held_in_memory(site):
    process, _ = site.device_process("pi-1")

    def peak_bytes():
        with open(f"/proc/{process.pid}/status") as status:
            return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))

    if not psutil.LINUX:
        pytest.skip("reads /proc")
    before = peak_bytes()
    site.broker.subscribe("none").publish(TOPIC + "cmd", bytes(30_000_000))
    site.wait_device("pi-1", lambda reported: reported.state.rejected == {"oversized": 1})
    assert peak_bytes() - before < 5_000_000


def test_mangled_orders_are_all_refused_or_slowed_and_none_is_run(site):
    device, wire, chance = site.device("pi-1"), site.broker.subscribe("none"), random.Random(0)
    good = json.loads(site.order("pi-1", "cmd", **unpin(1)))
    odd = [None, -1, 1e300, "", "\ud800", "ed25519:", [], [[]], {}, good["order"][:-1], good["order"] + " "]
    for _ in range(150):
        mangled = good | {chance.choice(["v", "key", "order", "signature"]): chance.choice(odd)}
        wire.publish(TOPIC + chance.choice(["cmd", "desired", "blob"]), json.dumps(mangled).encode())
    site.wait_device("pi-1", lambda reported: sum(reported.state.rejected.values()) == 150)
    assert not device.log()


def test_with_no_key_a_device_reports_and_obeys_nothing(site):
    device = site.device("pi-1", trusted_keys=())
    site.broker.subscribe("none").publish(TOPIC + "cmd", site.order("pi-1", "cmd", **unpin(1)))
    site.wait_device(
        "pi-1", lambda reported: reported.state.rejected == {"untrusted": 1} and reported.celsius == 40
    )
    assert not device.log()


def test_replays_are_refused_after_a_restart_and_after_the_ledger_rots(site):
    device, wire = site.device("pi-1"), site.broker.subscribe("none")
    wire.publish(TOPIC + "cmd", command := site.order("pi-1", "cmd", **unpin(5)))
    site.wait_device("pi-1", lambda reported: reported.state.commands == {"c5": "done"})
    ledger = device.folder / "fleet/ledger.json"
    for damage in (b'"counter": 5', b'"counter": 1'):
        device.stop()
        ledger.write_bytes(ledger.read_bytes().replace(b'"counter": 5', damage))
        device = site.device("pi-1")
        wire.publish(TOPIC + "cmd", command)
        site.wait_device("pi-1", lambda reported: reported.state.rejected == {"replayed": 1})
    assert len(device.log()) == 1
    assert site.fleet("send", "probe", "--all").code == 0


def test_a_ledger_from_a_newer_version_is_refused_untouched(site):
    ledger = site.enrol("pi-1").parent / "fleet/ledger.json"
    ledger.parent.mkdir()
    ledger.write_text('{"version": 2}')
    with pytest.raises(InputError, match="newer edgeq"):
        site.device("pi-1")
    assert ledger.read_text() == '{"version": 2}'


def test_a_command_that_cannot_be_recorded_is_not_run(site):
    device = site.device("pi-1")
    (device.folder / "fleet").touch()  # in the folder's way, which stops root too
    ran = site.fleet("send", "unpin", "meter", "--all")
    assert ran.code == 1 and "cannot be written" in ran.out and not device.log()


def test_an_older_desired_state_is_refused(site, tmp_path):
    device, wire = site.device("pi-1"), site.broker.subscribe("none")
    wire.publish(TOPIC + "desired", site.order("pi-1", "desired", **vars(Desired(7))))
    wire.publish(TOPIC + "desired", site.order("pi-1", "desired", **desiring(write_model(tmp_path / "m"), 6)))
    reported = site.wait_device("pi-1", lambda reported: reported.state.rejected == {"replayed": 1})
    assert (reported.state.revision, reported.state.releases, device.log()) == (7, {}, [])


def test_a_transfer_resumes_after_a_kill_without_the_chunks_it_had(site, tmp_path):
    model, wire = write_model(tmp_path / "m", size=10 * CHUNK_BYTES), site.broker.subscribe("none")
    process, device = site.device_process("pi-1")
    for index in range(5):  # the first two windows
        wire.publish(chunk_topic(model, index), chunk(model, index), retain=True)
    wire.publish(TOPIC + "desired", site.order("pi-1", "desired", **desiring(model)))
    partial = device.folder / "fleet/transfers" / f"{sha256_of(model)}.tflite"
    wait_for(lambda: partial.exists() and partial.stat().st_size == 5 * CHUNK_BYTES)
    process.kill()
    process.wait()
    with partial.open("ab") as file:
        file.write(b"a torn write")
    for index in range(11):
        wire.publish(chunk_topic(model, index), chunk(model, index) if index >= 5 else b"", retain=True)
    site.device_process("pi-1")
    wait_for(lambda: device.live_sha256("meter") == sha256_of(model))


def test_a_file_with_the_wrong_hash_is_never_staged(site, tmp_path):
    model, device, wire = write_model(tmp_path / "m"), site.device("pi-1"), site.broker.subscribe("none")
    wire.publish(chunk_topic(model, 0), chunk(model, 0, model.read_bytes()[::-1]), retain=True)
    wire.publish(TOPIC + "desired", site.order("pi-1", "desired", **desiring(model)))
    release = site.wait_device("pi-1", lambda reported: reported.state.revision).state.releases["r1"]
    assert release.status == "failed" and "damaged" in release.message and not device.log()


def test_a_transfer_that_would_fill_the_disk_is_refused(site, tmp_path, monkeypatch):
    monkeypatch.setattr(transfers, "SPARE_DISK_BYTES", shutil.disk_usage(tmp_path).total)
    site.device("pi-1")
    order = site.order("pi-1", "desired", **desiring(write_model(tmp_path / "m")))
    site.broker.subscribe("none").publish(TOPIC + "desired", order)
    assert (
        "is free" in site.wait_device("pi-1", lambda seen: seen.state.revision).state.releases["r1"].message
    )


def test_orders_past_the_rate_limit_are_dropped_unread(site, monkeypatch):
    monkeypatch.setattr(inbox, "ORDERS_PER_SECOND", 0)
    monkeypatch.setattr(inbox, "ORDER_BURST", 2)
    device, wire = site.device("pi-1"), site.broker.subscribe("none")
    for counter in range(1, 6):
        wire.publish(TOPIC + "cmd", site.order("pi-1", "cmd", **unpin(counter)))
    reported = site.wait_device("pi-1", lambda reported: reported.state.rejected == {"too_fast": 3})
    assert set(reported.state.commands) == {"c1", "c2"}
    wait_for(lambda: len(device.log()) == 2)
