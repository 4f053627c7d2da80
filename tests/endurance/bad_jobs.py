"""Jobs that end badly. They run in a real worker."""

import os
import signal
import time

from edgeq.progress import Progress
from edgeq.runtime.job import Job


class BadJob(Job):
    def __init__(self, function):
        self.handler = f"{__name__}:{function}"


def killed(job, emit):
    os.kill(os.getpid(), signal.SIGKILL)


def aborting(job, emit):
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.abort()


def asleep(job, emit):
    time.sleep(3600)


def spinning(job, emit):
    emit(Progress("spinning"))
    while True:
        pass


def spinning_in_a_fork(job, emit):
    if child := os.fork():
        os.waitpid(child, 0)
    spinning(job, emit)


def greedy(job, emit):
    held = b"x" * 100_000_000
    asleep(job, emit)
    return len(held)


def priority(job, emit):
    return os.nice(0), os.sched_getscheduler(0)
