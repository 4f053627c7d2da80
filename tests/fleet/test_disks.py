"""A real daemon on a small tmpfs of its own, which is really filled, or really read-only."""

import json
import shlex
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.broker import wait_for


@pytest.fixture
def on_a_small_disk(yard):
    if subprocess.run("unshare -rm mount -t tmpfs none /tmp", shell=True, capture_output=True).returncode:
        pytest.skip("needs a mount namespace")

    def start(then="true"):
        """The box, and its disk as seen from outside the namespace."""
        box = yard.box("a")
        yard.deploy(0)
        box.stop()
        (box.state / "reserve").unlink()
        box.state.rename(box.folder / "made")
        box.state.mkdir()
        script = f"mount -t tmpfs -o size=12m none state && cp -a made/. state && {then}"
        script = f"(cd {shlex.quote(str(box.folder))} && {script}) && exec {shlex.join(box.words('run'))}"
        daemon = subprocess.Popen(
            ["unshare", "-rm", "sh", "-c", script], stderr=yard.enter_context(box.log.open("a"))
        )
        yard.callback(daemon.wait)
        yard.callback(daemon.kill)
        yard.wait_online("a")
        return box, Path(f"/proc/{daemon.pid}/root{box.state}")

    return start


def fill(disk):
    with suppress(OSError), (disk / "log").open("ab", buffering=0) as log:
        while True:
            log.write(bytes(4096))


def test_a_full_disk_is_reported_and_the_device_still_switches_and_obeys(yard, on_a_small_disk):
    _, disk = on_a_small_disk()
    fill(disk)
    wait_for(lambda: "Its disk is full" in yard.fleet("list").out)
    assert "Its disk is full" in yard.fleet("show", "a").out
    assert 'edgeq_disk_problem{device="a",fleet="default"} 1.0' in yard.fleet("prometheus").out
    for words in ("diagnostics", "pin m int8", "set-strategy thermal", "pin m float"):
        fill(disk)
        assert yard.send(words).code == 0
    assert (disk / "models/m/current.tflite").readlink().name.startswith("float")
    fill(disk)
    assert yard.send("remove m").code == 0 and not (disk / "models/m").exists()
    (disk / "log").unlink()
    wait_for(lambda: not yard.listed()["a"]["troubles"])


def test_on_a_read_only_disk_the_daemon_is_seen_and_says_what_it_cannot_do(yard, on_a_small_disk):
    box, disk = on_a_small_disk("mount -o remount,ro state")
    status = json.loads(box.run("status", "--json", "--state-dir", disk).stdout)
    assert (status["daemon"], status["disk_problem"]) == (True, "read-only")
    assert "The daemon runs" in box.run("status", "--state-dir", disk).stdout
    assert yard.send("diagnostics").code == 0
    assert "Read-only file system" in yard.send("pin m int8").json["devices"]["a"]["message"]
    box.sense(available_kb=20_000)
    wait_for(lambda: "m cannot switch to int8" in yard.fleet("list").out)
