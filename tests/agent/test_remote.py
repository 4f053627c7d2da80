"""What a fleet may ask, called as the fleet's endpoint calls it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from edgeq.agent.agent import Agent
from edgeq.agent.building.queue import Cancelled, JobQueue
from edgeq.agent.config_loader import load_config
from edgeq.agent.interfaces.remote import RemoteActions
from edgeq.errors import InputError
from edgeq.files import sha256_of
from edgeq.formats.tflite.builder import GraphBuilder
from edgeq.store.arrival import Given
from tests.devices import eventually
from tests.tiny_models import save, write_classifier


def start(device):
    agent = Agent(load_config(device.config), lambda event: None)
    jobs = JobQueue(agent.monitor, agent.report, lambda: None)
    return agent, RemoteActions(agent, jobs, agent.switcher.update)


def test_a_staged_model_goes_live_only_when_activated_and_can_be_rolled_back(device, stocked, tmp_path):
    _, actions = start(device)
    old, new = (
        sha256_of(stocked.source),
        sha256_of(newer := write_classifier(tmp_path / "new.tflite", seed=1)),
    )
    staged = actions.stage("m", Given(newer), lambda: True)
    assert staged.chosen.precision == "float"
    assert actions.stored("m").sha256 == sha256_of(device.current()) == old
    actions.activate("m", staged.release)
    assert actions.stored("m").sha256 == sha256_of(device.current()) == new
    actions.roll_back("m")
    assert sha256_of(device.current()) == old and device.cards() == stocked.cards()


def test_the_fleets_profile_outlives_a_restart_and_is_never_a_path(device):
    _, actions = start(device)
    with pytest.raises(InputError):
        actions.set_profile(str(device.folder / "quick.yaml"))
    actions.set_profile("solar")
    actions.set_strategy("thermal")
    profile = start(device)[0].monitor.profile
    assert (profile.name, profile.strategy) == ("solar", "thermal")


def test_a_job_is_stopped_while_the_device_is_hot_and_can_be_cancelled(device):
    psutil = pytest.importorskip("psutil")
    (agent, actions), heated = start(device), threading.Event()

    def heat_up(stage):
        device.sense(celsius=85)
        agent.monitor.read()
        heated.set()

    with ThreadPoolExecutor() as pool:
        job = pool.submit(actions.requantize, "m", "mixed4_8", heat_up)
        try:
            eventually(heated.is_set)
            eventually(
                lambda: psutil.STATUS_STOPPED in [child.status() for child in psutil.Process().children()]
            )
        finally:
            actions.cancel()
        assert isinstance(job.exception(), Cancelled)
    assert not list(device.state.glob("work/*"))


def test_a_model_with_other_ports_is_refused_from_afar_and_warned_of_here(device, tmp_path):
    net = GraphBuilder()
    other = save(net.model(y=net.softmax(net.input("x", (1, 5)))), tmp_path / "other.tflite")
    before = device.files()
    with pytest.raises(InputError, match="maps 1×5 float32 to 1×5 float32, but the live one maps 1×12×12×3"):
        start(device)[1].stage("m", Given(other), lambda: True)
    assert device.files() == before
    assert "must change too" in device.run("add", "m", other).stderr
