import shutil
from pathlib import Path

import pytest

from tests.devices import Device


@pytest.fixture
def device(tmp_path):
    """A device whose store, with the model "m", the first release wrote."""
    device = Device(tmp_path)
    device.set_profile(precisions="fp16")
    shutil.copytree(Path(__file__).with_name("version-1") / "store", device.state, symlinks=True)
    return device
