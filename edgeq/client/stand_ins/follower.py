"""The models of this process, and the one thread that does their work on the disk and with the daemon."""

from __future__ import annotations

import _thread
import atexit
import logging
import os
import signal
import socket
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache

from edgeq.client.decided import log
from edgeq.client.stand_ins.model_file import ModelFile
from edgeq.client.stand_ins.program_model import ProgramModel
from edgeq.client.stand_ins.program_rungs import ProgramRuntime
from edgeq.client.stand_ins.settings import Settings
from edgeq.client.stand_ins.storing import Storing

FOLLOW_EVERY_S = 0.1
UNUSED_FOR_S = 60.0  # a program may make a new interpreter for every frame


@contextmanager
def never_failing() -> Iterator[None]:
    try:
        yield
    except Exception:
        log.exception("A stand-in failed, and the program goes on without it.")


def is_called_by_edgeq() -> bool:
    """For a patched constructor to ask. edgeq loads its rungs through the same class."""
    return str(sys._getframe(2).f_globals.get("__name__")).startswith("edgeq.")


@dataclass
class _Followed:
    model: ProgramModel
    users: weakref.WeakSet[object] = field(default_factory=weakref.WeakSet)
    used_at: float = 0.0


class Follower:
    def __init__(self, settings: Settings) -> None:
        self.is_running = False
        self._settings = settings
        self._models: dict[object, _Followed] = {}
        self._listing, self._working = threading.RLock(), threading.Lock()
        self._has_ended = False
        atexit.register(self._end)
        os.register_at_fork(after_in_child=self._after_fork)

    def model_for(
        self,
        user: object,
        file: ModelFile,
        how: object,
        runtime: Callable[[], ProgramRuntime],
        bypass: str | None,
    ) -> ProgramModel:
        """`how` is whatever else tells two uses of a file apart. The model lives as long as any `user`."""
        key = (file.key, how, bypass)
        with self._listing:
            if key in self._models:
                file.release()
            else:
                self._tell_companion()
                described = runtime()
                storing = Storing(file, described.suffix, self._settings)
                model = ProgramModel(storing, described, self._settings.reuse, bypass)
                with never_failing():
                    model.start_on_rung()
                self._models[key] = _Followed(model)
            followed = self._models[key]
            followed.users.add(user)
            followed.used_at = time.monotonic()
            self.start()
        return followed.model

    def start(self) -> None:
        with self._listing, suppress(RuntimeError):  # at a limit on threads, or as Python ends
            if not self.is_running:
                self.is_running = True
                if workers := sys.modules.get("multiprocessing.util"):  # its children skip `atexit`
                    workers.Finalize(None, self._end, exitpriority=0)
                # Not through `threading`: some programs wait for every thread that it lists.
                _thread.start_new_thread(self._follow, ())

    def _follow(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # they are all the program's
        while True:
            with self._working:
                if self._has_ended:
                    return
                for key, followed in list(self._models.items()):
                    with never_failing():
                        self._tend(key, followed)
            time.sleep(FOLLOW_EVERY_S)

    def _tend(self, key: object, followed: _Followed) -> None:
        with self._listing:
            if followed.users:
                followed.used_at = time.monotonic()
            if is_unused := time.monotonic() - followed.used_at > UNUSED_FOR_S:
                del self._models[key]
        if is_unused:
            followed.model.close()
        else:
            followed.model.tend()

    def _tell_companion(self) -> None:
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as line:
            line.sendto(b"model", socket.MSG_DONTWAIT, f"\0{self._settings.companion}")

    def _end(self) -> None:
        """It waits for the thread's step, since a runtime may crash if Python ends during a load."""
        with self._working:
            is_due, self._has_ended = self.is_running and not self._has_ended, True
            for followed in list(self._models.values()) if is_due else ():
                with never_failing():
                    followed.model.close()

    def _after_fork(self) -> None:
        """The child starts a thread of its own only if it makes a call."""
        self.is_running = False
        self._listing, self._working = threading.RLock(), threading.Lock()
        for followed in self._models.values():
            with never_failing():
                followed.model.after_fork()


@cache
def follower_for(settings: str) -> Follower:
    if os.environ.get("EDGEQ_DEBUG") == "1":
        log.addHandler(logging.StreamHandler())
        log.setLevel(logging.INFO)
    else:
        log.setLevel(logging.CRITICAL)  # the streams are the program's, and `status` has the news
    log.propagate = False
    return Follower(Settings.from_text(settings))
