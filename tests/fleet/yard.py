"""Real daemons with real stores on a real broker, quick enough for hundreds of rollouts.

Each daemon is a fork of the test. A quantizer's job runs for real the first time that any daemon
asks for it, and is played back from then on.
"""

import hashlib
import logging
import os
import pickle
import shutil
import signal
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from edgeq.agent.building import queue as job_queue
from edgeq.agent.interfaces.remote import RemoteActions
from edgeq.agent.loop.daemon import Daemon
from edgeq.errors import EdgeqError
from edgeq.files import sha256_of, write_atomically
from edgeq.fleet import link
from edgeq.fleet.actions import Calls
from edgeq.fleet.device import releases
from edgeq.quantizer.jobs import BuildJob
from edgeq.store.control import ask_daemon
from edgeq.store.store import Store
from tests.broker import wait_for
from tests.devices import Device
from tests.endurance.faults import exit_code, fork
from tests.endurance.playback import Playback
from tests.endurance.stores import command, start_agent
from tests.fleet.site import Site

LENIENT = ("--no-check", "--min-quality", "0.5", "--max-slowdown", "off", "--json")


class Recordings:
    """A mapping on disk, which every fork shares."""

    def __init__(self, folder):
        self._folder = folder

    def _path(self, key):
        return self._folder / hashlib.sha256(repr(key).encode()).hexdigest()

    def __contains__(self, key):
        return self._path(key).exists()

    def __getitem__(self, key):
        return pickle.loads(self._path(key).read_bytes())

    def __setitem__(self, key, answer):
        write_atomically(self._path(key), pickle.dumps(answer))


@dataclass(frozen=True)
class Files:
    models: list[Path]
    samples: list[Path]
    recordings: Recordings


class Box(Device):
    """While the file `hold` exists, its builds wait."""

    def __init__(self, yard, name, *options):
        super().__init__(yard.folder / name)
        self.name, self.hold, self.pid, self._yard = name, self.folder / "hold", None, yard
        enrolled = yard.enrol(name, *options)
        shutil.copytree(enrolled.parent, self.folder, dirs_exist_ok=True)
        self.set_profile(precisions="int8")
        profile = self.folder / "quick.yaml"
        profile.write_text(profile.read_text().replace("poll: 50ms", "poll: 300ms"))  # several run at once
        self.configure(enrolled.read_text() + "  metrics_interval: 0.2s\n")

    def start(self, wait=True):
        if self.pid is None:
            (self.state / "control.sock").unlink(missing_ok=True)
            self.pid = fork(self._serve)
            wait_for(lambda: ask_daemon(self.state, "status"))
        if wait:
            self._yard.wait_online(self.name)
        return self

    def stop(self, how=signal.SIGTERM):
        if self.pid:
            os.kill(self.pid, how)
            code, self.pid = exit_code(self.pid), None
            assert how != signal.SIGTERM or code == 0

    def wipe(self):
        """Under the running daemon, if there is one."""
        with suppress(FileNotFoundError):
            shutil.rmtree(self.state.rename(self.folder / "wiped"))

    @contextmanager
    def failing_probation(self):
        """Meanwhile an application seems to call the model, and to find any other than this one wrong."""
        write_atomically(accepted := self.folder / "accepted", Store(self.state).entry("m").live.encode())
        yield
        accepted.unlink()

    def command(self, *words):
        return command(self, *words)

    def runs(self, name="m"):
        """The hashes of the live source and of its samples, read from the store."""
        store = Store(self.state)
        with suppress(EdgeqError, OSError):
            release = store.live(name)[1]
            folder = store.release_folder(name, release.id)
            if store.current(name).resolve().parent == folder.resolve():
                return sha256_of(folder / release.source_file), sha256_of(folder / release.samples)
        return None

    def pinned(self, name="m"):
        with suppress(EdgeqError):
            return Store(self.state).entry(name).pinned
        return None

    def profile(self):
        return (ask_daemon(self.state, "status") or {}).get("profile")

    def _serve(self):
        playback = Playback(self._yard.files.recordings)

        def run_job(job, limits, on_event, should_pause, should_cancel):
            while isinstance(job, BuildJob) and self.hold.exists():
                (self.folder / "held").touch()
                if should_cancel():
                    raise EdgeqError("The job was cancelled.")
                time.sleep(0.01)
            return playback(job, limits, on_event)

        def calls(actions, name):
            with suppress(FileNotFoundError):
                is_accepted = (self.folder / "accepted").read_text() == actions.stored(name).live
                return Calls(rate_hz=1.0, wrong=None if is_accepted else "It is wrong.")
            return real_calls(actions, name)

        real_calls, RemoteActions.calls, releases.WATCH_EVERY_S = RemoteActions.calls, calls, 0.05
        job_queue.run_job, link.LONGEST_RETRY_S = run_job, 0.3
        log = self.log.open("a", buffering=1)
        os.dup2(log.fileno(), 2)
        logging.basicConfig(stream=log, level=logging.INFO, format="%(asctime)s %(message)s", force=True)
        agent = start_agent(self, lambda event: logging.info(event["message"]))
        Daemon(agent, lambda: agent.monitor.config).run()


class Yard(Site):
    def __init__(self, folder, files, secure=False):
        super().__init__(folder, secure)
        self.files = files

    def box(self, name, *options, start=True):
        box = Box(self, name, *options)
        self.callback(_assert_no_traceback, box)
        self.callback(box.stop, signal.SIGKILL)
        return box.start() if start else box

    def release(self, model=0, samples=0):
        """What `Box.runs` gives for it."""
        return sha256_of(self.files.models[model]), sha256_of(self.files.samples[samples])

    def deploy_words(self, model=0, samples=0):
        return "deploy", "m", self.files.models[model], "--data", self.files.samples[samples], *LENIENT

    def deploy(self, model=0, samples=0, *options):
        return self.fleet(*self.deploy_words(model, samples), *options)

    def send(self, words, *options):
        return self.fleet("send", *words.split(), *(options or ["--all"]), "--json")

    def listed(self):
        return {device["id"]: device for device in self.fleet("list", "--json").json["devices"]}


def _assert_no_traceback(box):
    assert not box.log.exists() or "Traceback" not in box.log.read_text(), box.log.read_text()
