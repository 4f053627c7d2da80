import pytest

from edgeq.agent.building import queue as job_queue
from tests.devices import Device
from tests.endurance.playback import Playback
from tests.endurance.stores import command
from tests.tiny_models import write_classifier, write_samples


@pytest.fixture(scope="session")
def stocked(tmp_path_factory):
    """A device whose model "m" real jobs built, with a recording of those jobs."""
    device = Device(tmp_path_factory.mktemp("stocked"))
    device.source = write_classifier(device.folder / "model.tflite")
    device.newer = write_classifier(device.folder / "newer.tflite", seed=1)
    device.samples = write_samples(device.folder / "samples.npz")
    device.playback = Playback()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(job_queue, "run_job", device.playback)
        assert command(device, "add", "m", device.source, "--data", device.samples) == 0
    return device


@pytest.fixture
def device(stocked, tmp_path):
    return Device(tmp_path, copy_of=stocked)


@pytest.fixture
def playback(stocked, monkeypatch):
    monkeypatch.setattr(job_queue, "run_job", stocked.playback)
    return stocked.playback
