"""The things that change a store: how each starts, and what may be found once it was cut short."""

import os
import shutil
import signal
import threading
import time
from contextlib import ExitStack

from edgeq.agent.loop.daemon import Daemon
from edgeq.errors import EdgeqError
from edgeq.files import sha256_of
from edgeq.store.control import SOCKET
from edgeq.store.store import Store
from tests.devices import PATIENCE_S, Device
from tests.endurance.faults import exit_code, fork
from tests.endurance.stores import (
    assert_serves,
    assert_tidy,
    catch_up,
    command,
    forked_daemon,
    ladder,
    restore,
    start_agent,
)
from tests.fleet.site import Site
from tests.tiny_models import write_samples

WHOLE_LADDER = {"float", "int8", "fp16"}


class Operation(ExitStack):
    """Entering it runs it once undisturbed, which also records the jobs that it needs."""

    may_vanish = False

    def __init__(self, device, stocked, verified=None):
        super().__init__()
        self.device, self.stocked, self._verified = device, stocked, verified
        self._start = device.folder / "start"

    def __enter__(self):
        try:
            self.prepare()
            if self.device.state.exists():
                shutil.copytree(self.device.state, self._start, symlinks=True)
            self.rehearse()
            self.check()
        except BaseException:
            self.close()  # or a broker would outlive the test
            raise
        return self

    def reset(self):
        restore(self.device, self._start)

    def prepare(self):
        """Bring the store to where the operation starts."""

    def rehearse(self):
        assert not self.run()

    def resume(self):
        catch_up(self.device)

    def check(self):
        assert assert_serves(self.device, self._verified) or self.may_vanish
        self.resume()
        assert_tidy(self.device)
        if models := assert_serves(self.device, self._verified):
            assert ladder(self.device) == WHOLE_LADDER
            self.check_model(models["m"])
        else:
            assert self.may_vanish

    def check_model(self, model):
        assert model["sha256"] == sha256_of(self.stocked.source)


class Add(Operation):
    may_vanish = True

    def prepare(self):
        shutil.rmtree(self.device.state)

    def run(self):
        return command(self.device, "add", "m", self.stocked.source, "--data", self.stocked.samples)


class Replace(Operation):
    def run(self):
        return command(self.device, "add", "m", self.stocked.newer, "--data", self.stocked.samples)

    def check_model(self, model):
        store = Store(self.device.state)
        held = [store.release("m", each).sha256 for each in store.entry("m").releases]
        old, new = sha256_of(self.stocked.source), sha256_of(self.stocked.newer)
        assert held in ([old], [new, old])


class Build(Operation):
    """The daemon finds one variant damaged, sets it aside and builds it again."""

    def prepare(self):
        next(self.device.state.glob("models/m/releases/*/int8-*.tflite")).write_bytes(b"rot")

    def run(self):
        try:
            catch_up(self.device)
        except (EdgeqError, OSError):  # which the daemon's queue reports
            return 1
        return 0


class Switch(Operation):
    def run(self):
        return command(self.device, "pin", "m", "int8")

    def check_model(self, model):
        assert model["active"].partition("@")[0] == (model["pinned"] or "float")


class Remove(Operation):
    may_vanish = True

    def run(self):
        return command(self.device, "remove", "m")


class Transfer(Operation):
    """A daemon returns to a real broker, and fetches, builds and switches to the release that waits there."""

    def prepare(self):
        (folder := self.device.folder / "site").mkdir()
        site = self.enter_context(Site(folder))
        canary = Device(folder / "canary")  # a rollout reaches those that are off only after one that is on
        for name, device in (("pi-1", canary), ("pi-2", self.device)):
            shutil.copytree((enrolled := site.enrol(name)).parent, device.folder, dirs_exist_ok=True)
            device.configure(enrolled.read_text())
        assert exit_code(fork(lambda: self._serve(until=lambda: site.wait_online("pi-2")))) == 0
        site.wait_device("pi-2", lambda device: not device.online)
        self._samples = write_samples(folder / "many.npz", 320)  # more than one window of chunks
        gates = ("--min-quality", "0.5", "--max-slowdown", "off", "--json")
        assert command(canary, "add", "m", self.stocked.newer, "--data", self._samples) == 0
        with forked_daemon(canary):
            site.wait_online("pi-1")
            ran = site.fleet("deploy", "m", self.stocked.newer, "--data", self._samples, "--no-check", *gates)
        assert ran.json["counts"] == {"live": 1, "sent": 1}

    def _await_release(self):
        ledger, deadline = self.device.state / "fleet/ledger.json", time.monotonic() + PATIENCE_S
        while not ledger.exists() or '"applied_revision": 0' in ledger.read_text():
            assert time.monotonic() < deadline, "the release never settled"
            time.sleep(0.005)

    def _serve(self, until):
        def stop():
            try:
                while not socket.exists():  # by then the daemon has its signal handlers
                    time.sleep(0.002)
                until()
            finally:
                os.kill(os.getpid(), signal.SIGTERM)

        agent, socket = start_agent(self.device), self.device.state / SOCKET
        socket.unlink(missing_ok=True)
        threading.Thread(target=stop, daemon=True).start()
        Daemon(agent, lambda: agent.monitor.config).run()

    def run(self):
        self._serve(self._await_release)

    def resume(self):
        assert exit_code(fork(self.run)) == 0

    rehearse = resume

    def check_model(self, model):
        ledger = (self.device.state / "fleet/ledger.json").read_text()
        assert model["sha256"] == sha256_of(self.stocked.newer) and '"status": "live"' in ledger, ledger
        assert not (self.device.state / "fleet/transfers").exists()
