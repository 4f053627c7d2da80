"""The real daemon at its fastest poll, with switches, broker restarts and an application calling."""

import ctypes
import logging
import mmap
import time

import numpy as np
import pytest

import edgeq
from edgeq.agent.loop.daemon import Daemon
from edgeq.store.quota import used_bytes
from edgeq.store.store import Store
from tests.broker import Broker
from tests.devices import eventually
from tests.endurance.scale import rounds
from tests.endurance.stores import assert_serves, forked_daemon
from tests.tiny_models import images

CYCLES = rounds(2000)
CYCLES_BETWEEN_SWITCHES = 40
STAGES = 4 if CYCLES < 10_000 else 10  # the broker restarts before each
GROWTH_BYTES = 2_000_000


def footprint(process):
    """The least of a few looks, as a poll holds a thread and a file for a moment."""
    looks = []
    for _ in range(20):
        looks.append((process.memory_info().rss, process.num_fds(), process.num_threads()))
        time.sleep(0.003)
    return np.min(looks, axis=0)


@pytest.mark.slow
def test_nothing_grows_and_no_inference_fails(device, tmp_path, monkeypatch, playback):
    psutil = pytest.importorskip("psutil")
    cycles = ctypes.c_long.from_buffer(mmap.mmap(-1, 8))  # shared with the fork

    class Driven(Daemon):
        def poll(self):
            if cycles.value % CYCLES_BETWEEN_SWITCHES == 0:
                device.sense(available_kb=(3_000_000, 40_000)[cycles.value // CYCLES_BETWEEN_SWITCHES % 2])
            cycles.value += 1
            super().poll()

    profile = device.folder / "quick.yaml"
    profile.write_text(profile.read_text().replace("50ms", "1ms").replace("1000", "1e9"))
    monkeypatch.setattr("edgeq.client.model.FOLLOW_EVERY_S", 0.02)
    monkeypatch.setattr(logging.getLogger("edgeq"), "propagate", False)  # pytest would keep every record
    image, figures, calls, switches = images(1), [], 0, 0
    with Broker(tmp_path) as broker:
        device.configure(f"fleet: {{broker: '{broker.url}', device: pi-1, metrics_interval: 0.1s}}")
        with forked_daemon(device, kind=Driven) as daemon, edgeq.Model("m", device.state) as model:
            expected, variant = model(image), model.variant
            for stage in range(1, STAGES + 1):
                broker.restart()
                while cycles.value < CYCLES * stage / STAGES:
                    assert np.abs(model(image) - expected).max() < 0.1
                    calls, switches, variant = calls + 1, switches + (model.variant != variant), model.variant
                    assert psutil.Process(daemon).status() != psutil.STATUS_ZOMBIE
                    time.sleep(0.01)
                figures.append([footprint(psutil.Process(daemon)), footprint(psutil.Process())])
                if stage == 1:
                    store_bytes = used_bytes(Store(device.state))
            assert broker.subscribe().wait("status")["online"]
            eventually(lambda: not any(device.state.glob("fleet/outbox/*")))
    made = device.log.read_text().count("\n")
    print(f"{cycles.value} cycles, {made} events, {switches} switches followed, {calls} calls")
    print("daemon and application: bytes, descriptors, threads", *np.reshape(figures, (STAGES, -1)), sep="\n")
    assert switches > CYCLES / CYCLES_BETWEEN_SWITCHES / 10
    # The first half warms up. A connection is one descriptor, and may be up or down.
    assert (np.array(figures[-1]) - figures[STAGES // 2 - 1] <= (GROWTH_BYTES, 1, 0)).all()
    assert abs(used_bytes(Store(device.state)) - store_bytes) < 2000
    assert assert_serves(device, playback.verified)
