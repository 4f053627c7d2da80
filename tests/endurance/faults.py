"""Run work in a fork, and have its disk fail or its process die there. Nothing outside the fork changes."""

import errno
import itertools
import os
import signal
import stat
import sys
import traceback
import warnings

KILLED = -signal.SIGKILL
CHANGES = {"os.rename", "os.mkdir", "os.symlink", "os.remove", "os.rmdir", "os.truncate", "os.chmod"}
FREEING = {"os.remove", "os.rmdir", "os.rename"}  # these work on a full disk


def fork(work):
    """The child's id. Its exit code is what `work` returns, or 99 for an exception."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
    if child:
        return child
    code = 99
    try:
        code = work() or 0
    except BaseException:
        os.write(2, traceback.format_exc().encode())
    finally:
        os._exit(code)


def exit_code(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def before_each_change(act):
    """Call act(kind) before each create, write, fsync, rename, link and removal. It cannot be undone.

    At "write" the file holds half its bytes. A file renamed into place without an fsync is an error.
    """
    real_fsync, synced = os.fsync, set()

    def audit(event, details):
        if event == "os.rename" and stat.S_ISREG((status := os.lstat(details[0])).st_mode):
            assert status.st_ino in synced, f"{details[0]} is renamed before it is synced"
        if event == "os.mkdir" and os.path.exists(details[0]):
            return
        if event in CHANGES:
            act(event)
        elif event == "open" and not isinstance(details[0], int) and details[2] & (os.O_WRONLY | os.O_RDWR):
            act("create")

    def tearing(descriptor):
        os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)

    def fsync(descriptor):
        if stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
            act("write", lambda: tearing(descriptor))
        act("fsync")
        real_fsync(descriptor)
        synced.add(status.st_ino)

    sys.dont_write_bytecode = True
    os.fsync = fsync
    sys.addaudithook(audit)


def die_at(step):
    steps = itertools.count()

    def act(kind, tear=lambda: None):
        if next(steps) == step:
            tear()
            os.kill(os.getpid(), signal.SIGKILL)

    before_each_change(act)


def fail_from(step, number, on_failure=lambda: None):
    """From this change on, the disk is full (ENOSPC) or read-only (EROFS)."""
    steps = itertools.count()

    def act(kind, tear=None):
        if next(steps) >= step and not (number == errno.ENOSPC and kind in FREEING):
            on_failure()
            raise OSError(number, os.strerror(number))

    before_each_change(act)
