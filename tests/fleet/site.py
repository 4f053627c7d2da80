"""A fleet as `edgeq fleet init` sets it up, on a real broker."""

import io
import json
import subprocess
import sys
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from edgeq.api.fleet.connection import read_settings
from edgeq.cli.main import main
from edgeq.fleet.operator.home import Home
from edgeq.fleet.operator.session import BrokerSession
from tests.broker import Broker, free_port, wait_for
from tests.fleet.pretend import Pretend

BUILD_PATIENCE_S = 180
ROOT = Path(__file__).parents[2]


class Ran(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def run_fleet(*words):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        code = main(["fleet", *map(str, words)])
    return Ran(code, out.getvalue(), err.getvalue())


class Site(ExitStack):
    """`secure` runs the generated configuration: TLS, passwords and ACLs. Otherwise anyone may publish."""

    def __init__(self, folder, secure=False):
        super().__init__()
        self.folder, self.home = folder, Home(folder / "home")
        port = free_port()
        made = self.fleet("init", "--broker", f"mqtt{'s' * secure}://127.0.0.1:{port}", "--json").json
        self.broker = Broker(folder, Path(made["mosquitto_conf"]) if secure else None, port)

    def __enter__(self):
        self.enter_context(self.broker)
        return self

    def fleet(self, *words):
        return run_fleet(*words, "--home", self.home.path)

    def enrol(self, name, *options):
        return Path(self.fleet("init", "--device", name, *options, "--json").json["devices"][name])

    def device(self, name, *options, wait=True, **overrides):
        """Started in this process, or started again."""
        config = self.enrol(name, *options)
        device = Pretend(config.parent).start(replace(read_settings(config), **overrides))
        self.callback(device.stop)
        if wait:
            self.wait_online(name)
        return device

    def process(self, *words, **options):
        process = subprocess.Popen([sys.executable, "-m", *map(str, words)], cwd=ROOT, **options)
        self.callback(process.communicate)
        self.callback(process.kill)
        return process

    def device_process(self, name):
        config = self.enrol(name)
        process = self.process("tests.fleet.pretend", config)
        self.wait_online(name)
        return process, Pretend(config.parent)

    def operator_process(self, *words):
        return self.process("edgeq", "fleet", *words, "--home", self.home.path, stdout=subprocess.PIPE)

    def wait_online(self, name):
        self._wait(
            name,
            lambda device, sent: device.online and sent["state"].get("instance") == device.status.instance,
        )

    def wait_device(self, name, matches):
        return self._wait(name, lambda device, sent: matches(device))

    def _wait(self, name, matches):
        session = BrokerSession(read_settings(self.home.config_file), only=name)
        session.link.open()

        def has_matched():
            return session.loop.run_until(
                lambda: "state" in session.in_full and matches(session.devices[name], session.in_full), 1
            )

        try:
            wait_for(has_matched, BUILD_PATIENCE_S)
        finally:
            session.__exit__()
        return session.devices[name]

    def order(self, device, kind, **content):
        return self.home.read_signer().sign({"fleet": "default", "device": device, "kind": kind, **content})


def finish(process):
    """The exit code and the JSON of an operator's process."""
    output, _ = process.communicate(timeout=BUILD_PATIENCE_S)
    return process.returncode, json.loads(output)
