import pytest

from tests.devices import Device
from tests.tiny_models import write_classifier, write_samples


@pytest.fixture(scope="session")
def stocked(tmp_path_factory):
    """A device with the model "m", built once. Tests take a copy of it, as `device`."""
    device = Device(tmp_path_factory.mktemp("stocked"))
    device.source = write_classifier(device.folder / "model.tflite")
    device.samples = write_samples(device.folder / "samples.npz")
    device.json("add", "m", device.source, "--data", device.samples)
    return device


@pytest.fixture
def device(stocked, tmp_path):
    return Device(tmp_path, copy_of=stocked)
