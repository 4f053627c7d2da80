"""Drive a device's store from inside the test's process, and say what must hold of it."""

import io
import os
import shutil
import signal
from contextlib import contextmanager, redirect_stdout

from edgeq.agent.agent import Agent
from edgeq.agent.building.queue import JobRunner, job_limits
from edgeq.agent.config_loader import load_config
from edgeq.agent.loop.daemon import Daemon
from edgeq.agent.loop.maintenance import Maintenance
from edgeq.agent.status import describe
from edgeq.cli.main import main
from edgeq.files import TEMPORARY_PREFIX, sha256_of
from edgeq.runtime.interpreter import Session
from edgeq.store.control import ask_daemon
from edgeq.store.store import Store
from tests.devices import eventually
from tests.endurance.faults import exit_code, fork

MOST_CHORES = 6


def command(device, *words):
    with redirect_stdout(io.StringIO()):
        return main([*map(str, words), "--json", "--config", str(device.config)])


def start_agent(device, report=lambda event: None):
    return Agent(load_config(device.config), report)


def catch_up(device):
    """What a daemon does from its start until it is idle, on this thread. Returns its events."""
    events = []
    agent = start_agent(device, events.append)
    maintenance = Maintenance(
        agent.store, agent.monitor, agent.builder, agent.switcher.integrity, agent.go_live, agent.report
    )
    agent.recover()
    for _ in range(MOST_CHORES):
        agent.switcher.update()
        if (chore := next(maintenance.due(agent.switcher.live_models), None)) is None:
            return events
        chore.work(JobRunner(job_limits(agent.monitor)))
    raise AssertionError(f"the work never ends: {events}")


@contextmanager
def forked_daemon(device, prepare=lambda: None, kind=Daemon):
    """The real daemon in a fork of the test, where `prepare` can set up a fault. Yields its process id."""

    def serve():
        prepare()
        agent = start_agent(device, lambda event: os.write(log.fileno(), f"{event['message']}\n".encode()))
        kind(agent, lambda: agent.monitor.config).run()

    with device.log.open("a") as log:
        child = fork(serve)
    try:
        eventually(lambda: ask_daemon(device.state, "status"))
        yield child
    finally:
        os.kill(child, signal.SIGTERM)
        code = exit_code(child)
    assert code == 0


def restore(device, state):
    shutil.rmtree(device.state, ignore_errors=True)
    if state.exists():
        shutil.copytree(state, device.state, symlinks=True)


def assert_serves(device, verified=None):
    """As the fault left it, before any repair: the store opens, and a live model's link loads."""
    status = describe(store := Store(device.state), {"daemon": False})
    assert not status["problems"]
    for name in store.names():
        if (current := device.current(name)).is_symlink() or name in status["models"]:
            recorded = {
                variant.sha256
                for release in store.entry(name).releases
                for variant in store.release(name, release).variants.values()
            }
            assert sha256_of(current) in recorded & (verified or recorded)
            assert Session(current).outputs
    return status["models"]


def assert_tidy(device):
    store = Store(device.state)
    assert not [*device.state.rglob(f"{TEMPORARY_PREFIX}*"), *device.state.glob("work/*")]
    for name in store.names():
        entry, release = store.live(name)
        assert not entry.staged and store.linked_file(name) == entry.active.file
        assert {folder.name for folder in (store.folder(name) / "releases").iterdir()} == {*entry.releases}
        files = {path.name for path in store.release_folder(name, release.id).glob("*.tflite")}
        assert files == {"source.tflite", *(variant.file for variant in release.variants.values())}


def ladder(device, name="m"):
    return {rung.partition("@")[0] for rung in device.cards(name)}
