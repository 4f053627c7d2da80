"""The time limit of an accelerator's trial."""

import os
import signal
import threading
import time
from pathlib import Path

import pytest

from edgeq.runtime import trial
from edgeq.runtime.backends import XNNPACK
from edgeq.runtime.trial import Faulty, run_trial
from tests.endurance.faults import exit_code, fork

LIMIT_S = 0.3


def spin(seconds):
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        pass


def run(monkeypatch, back_end):
    monkeypatch.setattr(trial, "_measure", lambda *_: back_end())
    return run_trial(Path(), XNNPACK, 1, [], time_limit_s=LIMIT_S)


@pytest.mark.parametrize("hang", [time.sleep, spin])
def test_a_back_end_that_hangs_is_ended(monkeypatch, hang):
    with pytest.raises(Faulty, match=r"no answer in 0\.3 s"):
        run(monkeypatch, lambda: hang(600))


def test_a_back_end_whose_thread_waits_for_a_core_is_given_its_time(monkeypatch):
    core = {min(os.sched_getaffinity(0))}

    def hog():
        os.sched_setaffinity(0, core)
        spin(60)

    def starve():
        os.sched_setaffinity(0, core)
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
        spin(3 * LIMIT_S)
        os.kill(busy, signal.SIGKILL)

    def back_end():
        (driver := threading.Thread(target=starve)).start()
        driver.join()
        return [42]

    busy = fork(hog)
    try:
        assert run(monkeypatch, back_end) == [42]
    finally:
        os.kill(busy, signal.SIGKILL)
        exit_code(busy)
