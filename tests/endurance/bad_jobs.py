"""Jobs that end badly. They run in a real worker."""

import os
import signal
import time


def killed(emit):
    os.kill(os.getpid(), signal.SIGKILL)


def aborting(emit):
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.abort()


def asleep(emit):
    time.sleep(3600)


def spinning(emit):
    emit({"stage": "spinning"})
    while True:
        pass


def spinning_in_a_fork(emit):
    if child := os.fork():
        os.waitpid(child, 0)
    spinning(emit)


def greedy(emit):
    held = b"x" * 100_000_000
    asleep(emit)
    return len(held)


def priority(emit):
    return os.nice(0), os.sched_getscheduler(0)
