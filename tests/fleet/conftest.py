import pytest

from edgeq.fleet.operator import session
from tests.fleet.site import Site


@pytest.fixture(autouse=True)
def no_real_home(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEQ_FLEET_HOME", str(tmp_path / "unused"))
    monkeypatch.delenv("EDGEQ_MQTT_PASSWORD", raising=False)
    monkeypatch.setattr(session, "QUIET_S", 0.02)  # Mosquitto answers in order, so the barrier is enough


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path) as running:
        yield running
