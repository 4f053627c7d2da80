import numpy as np
import pytest

from tests.client.programs import Host, make_environment
from tests.tiny_models import images, write_classifier


@pytest.fixture(scope="session")
def python(tmp_path_factory):
    return make_environment(tmp_path_factory.mktemp("environment"))


@pytest.fixture
def host(python, tmp_path):
    """With a model's file and frames for it, and no store."""
    return with_classifier(Host(tmp_path, python))


def with_classifier(host):
    write_classifier(host.folder / "model.tflite")
    np.save(host.folder / "frames.npy", images(200)[:, None])
    return host


@pytest.fixture(scope="session")
def built_once(python, tmp_path_factory):
    host = with_classifier(Host(tmp_path_factory.mktemp("built"), python))
    host.set_profile(precisions="int8")
    host.program("interpreter = load()\nfor frame in frames[:64]: call(interpreter, frame)")
    host.json("build")
    host.json("pin", "model", "int8")  # which rung of a tiny model is the cheapest is down to chance
    host.await_no_daemon()
    return host


@pytest.fixture
def built(built_once, tmp_path):
    """On which the program has run once, and its int8 is built and pinned."""
    host = Host(tmp_path, built_once.python, built_once)
    host.set_profile(precisions="int8")
    return host
