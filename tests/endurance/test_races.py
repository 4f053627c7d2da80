"""Commands that race the daemon and each other, rival daemons, and a clock that jumps."""

import os
import random
import threading
import time
from contextlib import redirect_stderr
from io import StringIO

import pytest

import edgeq
from edgeq.agent.loop.daemon import Daemon
from edgeq.errors import EdgeqError
from edgeq.files import sha256_of
from edgeq.store.control import ask_daemon
from tests.devices import eventually
from tests.endurance.faults import exit_code, fork
from tests.endurance.operations import WHOLE_LADDER
from tests.endurance.scale import rounds
from tests.endurance.stores import (
    assert_serves,
    assert_tidy,
    catch_up,
    command,
    forked_daemon,
    ladder,
    start_agent,
)

DECADE_S = 10 * 365 * 86400
# What a command may say when another got there first.
LOST_RACE = ("removed or replaced", "no model", "no variant", "not live yet")


@pytest.mark.slow
def test_commands_that_race_the_daemon_and_each_other_leave_a_whole_store(device, stocked, playback):
    sources, data = (stocked.source, stocked.newer), ("--data", stocked.samples)
    assert command(device, "add", "n", stocked.newer, *data) == 0
    choices = [("add", name, source, *data) for name in "mn" for source in sources]
    choices += [(verb, name, *rest) for name in "mn" for verb, *rest in (("pin", "int8"), ("unpin",))]
    choices += [("remove", "n"), ("status",), ("run", "--once")]

    def race(chance):
        for _ in range(rounds(15, 0.002)):
            words = chance.choice(choices)
            with redirect_stderr(StringIO()) as said:
                code = command(device, *words)
            assert code == 0 or any(why in said.getvalue() for why in LOST_RACE), said.getvalue()

    with forked_daemon(device):
        racers = [fork(lambda seed=seed: race(random.Random(seed))) for seed in range(3)]
        while not all(os.waitid(os.P_PID, each, os.WEXITED | os.WNOHANG | os.WNOWAIT) for each in racers):
            assert sha256_of(device.current()) in playback.verified
            time.sleep(0.005)
        assert [exit_code(each) for each in racers] == [0, 0, 0]
    catch_up(device)
    assert_tidy(device)
    assert all(ladder(device, name) == WHOLE_LADDER for name in assert_serves(device, playback.verified))


def test_a_second_daemon_leaves_and_the_first_keeps_its_socket(device):
    def rival():
        agent = start_agent(device)
        with pytest.raises(EdgeqError, match="already runs"):
            Daemon(agent, lambda: agent.monitor.config).run()

    with forked_daemon(device):
        before = device.files()
        assert exit_code(fork(rival)) == 0
        assert ask_daemon(device.state, "status")["daemon"] and device.files() == before


@pytest.mark.parametrize("jump_s", [DECADE_S, -DECADE_S])
def test_a_clock_that_jumps_changes_no_decision_and_rebuilds_nothing(device, monkeypatch, jump_s):
    """The jump is played in the daemon's own process, and on the store's time stamps."""
    jumped, real_time = device.folder / "jumped", time.time

    def play_clock():
        monkeypatch.setattr(time, "time", lambda: real_time() + jump_s * jumped.exists())
        monkeypatch.setattr(time, "time_ns", lambda: int(time.time() * 1e9))

    cards = device.cards()
    with forked_daemon(device, play_clock), edgeq.Model("m", device.state) as model:
        device.sense(available_kb=40_000)  # a switch before the jump, from which the dwell time counts
        eventually(lambda: not model.variant.startswith("float"))
        jumped.touch()
        for path in device.state.rglob("*"):
            os.utime(path, (real_time() - jump_s,) * 2, follow_symlinks=False)
        device.sense(available_kb=3_000_000)
        eventually(lambda: model.variant.startswith("float"))
        device.sense(available_kb=40_000)
        eventually(lambda: not model.variant.startswith("float"))
        assert device.idle() and device.cards() == cards


def test_an_application_follows_switches_where_time_outs_obey_the_wall_clock(device, monkeypatch):
    """Before Python 3.11, setting the clock back lengthens a lock's time-out by as much."""
    wait = threading.Condition.wait
    monkeypatch.setattr(
        threading.Condition, "wait", lambda self, timeout=None: wait(self, timeout and DECADE_S)
    )
    with edgeq.Model("m", device.state) as model:
        assert command(device, "pin", "m", "int8") == 0
        eventually(lambda: model.variant == "int8")
