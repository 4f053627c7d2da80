"""benchmarks/fleet_link.py takes the figures at 64 and 256 kbit/s. This is the same, ten times as fast."""

import pytest

from edgeq.fleet.device import download
from edgeq.fleet.wire import chunk_count
from tests.broker import wait_for
from tests.fleet.site import finish
from tests.fleet.slow_link import SlowLink
from tests.tiny_models import write_samples


@pytest.mark.slow
def test_no_chunk_crosses_twice_and_a_command_passes_the_transfer(yard, monkeypatch):
    monkeypatch.setattr(download, "SHORTEST_WAIT_S", 0.2)  # a fifth of what one chunk takes
    monkeypatch.setattr(download, "WINDOW_S", 0.4)
    yard.callback((link := SlowLink(yard.broker.port, 640_000, 0.03)).close)
    box = yard.box("a", start=False)
    box.config.write_text(box.config.read_text().replace(yard.broker.url, link.url))
    box.start()
    samples = write_samples(yard.folder / "many.npz", 230)
    operator = yard.operator_process(*yard.deploy_words(), "--data", samples)
    partial = wait_for(lambda: next(box.state.glob("fleet/transfers/*.npz"), None))
    assert yard.send("probe").code == 0
    assert chunk_count(partial.stat().st_size) < chunk_count(samples.stat().st_size)
    change = finish(operator)[1]
    assert change["counts"] == {"live": 1} and sum(link.carried_bytes) < 1.5 * change["bytes"]
