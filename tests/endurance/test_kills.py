"""SIGKILL at every change to the disk, and at random moments."""

import itertools
import os
import random
import signal
import time

import pytest

from edgeq.agent.building import queue as job_queue
from edgeq.runtime.child import JobDied
from tests.endurance.faults import KILLED, die_at, exit_code, fork
from tests.endurance.operations import Add, Build, Remove, Replace, Switch, Transfer
from tests.endurance.scale import rounds

SLOW = [pytest.param(each, marks=pytest.mark.slow) for each in (Add, Replace, Build, Transfer)]


def kill_at_random(operation, count):
    """Only a kill that lands before the work ends counts."""
    operation.reset()
    started = time.monotonic()
    assert exit_code(fork(operation.run)) == 0
    duration_s, chance, landed = time.monotonic() - started, random.Random(0), 0
    while landed < count:
        operation.reset()
        child = fork(operation.run)
        time.sleep(chance.uniform(0, duration_s))
        os.kill(child, signal.SIGKILL)
        code = exit_code(child)
        assert code in (0, KILLED)
        landed += code == KILLED
        duration_s *= 1.01 if code == KILLED else 0.9  # follows the machine's load
        operation.check()
    print(f"{landed} kills")


@pytest.mark.parametrize("kind", [Switch, Remove, *SLOW])
def test_a_kill_at_any_write_fsync_or_rename_loses_nothing(device, stocked, playback, kind):
    with kind(device, stocked, playback.verified) as operation:
        for step in itertools.count():
            operation.reset()
            code = exit_code(fork(lambda step=step: die_at(step) or operation.run()))
            operation.check()
            if code != KILLED:
                break
    print(f"{step} steps")
    assert code == 0 and step > 5


@pytest.mark.parametrize("kind", [Switch, Remove, *SLOW])
def test_a_kill_at_a_random_moment_loses_nothing(device, stocked, playback, kind):
    with kind(device, stocked, playback.verified) as operation:
        kill_at_random(operation, rounds(5, 0.0017))


@pytest.mark.slow
def test_a_kill_while_real_workers_build_loses_nothing(device, stocked):
    with Replace(device, stocked) as operation:
        kill_at_random(operation, rounds(2, 0.0002))


@pytest.mark.slow
def test_a_daemon_stopped_in_mid_build_takes_the_release_up_again(device, stocked, playback, monkeypatch):
    def until_cancelled(job, limits, on_event, should_pause, should_cancel):
        os.kill(os.getpid(), signal.SIGTERM)
        while not should_cancel():
            time.sleep(0.01)
        raise JobDied("The job was cancelled.")

    def run():
        close = job_queue.JobQueue.close  # and then linger, so that a failure has time to be recorded
        monkeypatch.setattr(job_queue.JobQueue, "close", lambda queue: close(queue) or time.sleep(0.5))
        monkeypatch.setattr(job_queue, "run_job", until_cancelled)
        operation.run()

    with Transfer(device, stocked, playback.verified) as operation:
        operation.reset()
        assert exit_code(fork(run)) == 0
        assert '"status": "building"' in (device.state / "fleet/ledger.json").read_text()
        operation.check()
