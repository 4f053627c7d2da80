import pytest

from edgeq.fleet.operator import session
from tests.fleet.site import Site
from tests.fleet.yard import Files, Recordings, Yard
from tests.tiny_models import write_classifier, write_fragile_classifier, write_samples


@pytest.fixture(autouse=True)
def no_real_home(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEQ_FLEET_HOME", str(tmp_path / "unused"))
    monkeypatch.delenv("EDGEQ_MQTT_PASSWORD", raising=False)
    monkeypatch.setattr(session, "QUIET_S", 0.02)  # Mosquitto answers in order, so the barrier is enough


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path) as running:
        yield running


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("releases")
    models = [write_classifier(folder / f"v{seed}.tflite", seed) for seed in range(2)]
    samples = [write_samples(folder / f"samples{seed}.npz", 32, seed) for seed in range(2)]
    return Files([*models, write_fragile_classifier(folder / "fragile.tflite")], samples, Recordings(folder))


@pytest.fixture
def yard(tmp_path, files):
    with Yard(tmp_path, files) as running:
        yield running
