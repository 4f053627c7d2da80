"""The process beside `edgeq exec` or `edgeq serve`. It runs a daemon while the store has no other.

Under `exec` it also says if no model was seen. The command itself takes over the process of `exec`,
so its id, streams, signals and exit code are its own.
"""

from __future__ import annotations

import os
import select
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from edgeq.agent.config import Config
from edgeq.agent.events import Event
from edgeq.errors import EdgeqError
from edgeq.terminal import printable

POLL_S = 0.1  # where the kernel cannot tell of the command's end
LOOK_FOR_DAEMON_EVERY_S = 2.0
STDERR = 2


class _Command:
    """A process that is not a child of this one."""

    def __init__(self) -> None:
        self._process = os.getpid()
        self.descriptors: list[int] = []
        with suppress(AttributeError, OSError):  # since Linux 5.3
            self.descriptors.append(os.pidfd_open(self._process))

    def wait(self, seconds: float | None = None, news: socket.socket | None = None) -> bool:
        """Whether it has ended. It also returns when there is news."""
        watched: list[int | socket.socket] = [*self.descriptors, *([news] if news else [])]
        if self.descriptors:
            ready = select.select(watched, [], [], seconds)[0]
            return bool(ready) and news not in ready
        deadline = None if seconds is None else time.monotonic() + seconds
        while not select.select(watched, [], [], POLL_S)[0]:
            if self._has_ended():
                return not select.select(watched, [], [], 0)[0]
            if deadline is not None and time.monotonic() >= deadline:
                break
        return False

    def _has_ended(self) -> bool:
        try:
            return Path(f"/proc/{self._process}/stat").read_bytes().rpartition(b")")[2].split()[0] == b"Z"
        except OSError:
            return True


def start_companion(
    config: Config, reload_config: Callable[[], Config], no_model_line: str | None = None
) -> str:
    """With `no_model_line`, it first waits to hear of a model, at the address that is returned."""
    address, command = f"edgeq-exec-{os.urandom(8).hex()}", _Command()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as news:
        news.bind(f"\0{address}")
        if child := os.fork():
            with suppress(ChildProcessError):  # where SIGCHLD is ignored
                os.waitpid(child, 0)
            return address
        try:
            os.setsid()
            if os.fork() == 0:  # a grandchild, since a command may wait for all its children
                _let_go_of_files([STDERR, news.fileno(), *command.descriptors])
                if no_model_line and command.wait(news=news):
                    os.write(STDERR, no_model_line.encode())
                else:
                    news.close()
                    _keep_a_daemon(config, reload_config, command)
        finally:
            os._exit(0)


def _let_go_of_files(kept: list[int]) -> None:
    """Whoever reads the command's output waits until every copy of it is closed."""
    for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - set(kept):
        with suppress(OSError):
            os.close(descriptor)
    _point_at_nothing(*{0, 1} - set(kept))


def _point_at_nothing(*descriptors: int) -> None:
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in descriptors:
        os.dup2(nothing, descriptor)


def _keep_a_daemon(config: Config, reload_config: Callable[[], Config], command: _Command) -> None:
    """Whenever the store has none. Another `exec` may have had it, and ended."""
    from edgeq.store.locks import is_held
    from edgeq.store.store import Store

    if os.environ.get("EDGEQ_DEBUG") != "1":
        _point_at_nothing(STDERR)
    os.environ.pop("NOTIFY_SOCKET", None)  # systemd is to hear only from the command
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    store = Store(config.state_dir)
    threading.Thread(target=_end_with, args=(command,), name="command", daemon=True).start()
    while True:
        # Another user's store is left to that user's daemon, which could not read this one's files.
        if not store.models.exists() or (store.is_owned() and not is_held(store.models)):
            with suppress(EdgeqError, OSError):
                if not _run_daemon(config, reload_config):
                    return
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if command.wait(LOOK_FOR_DAEMON_EVERY_S):
            return


def _end_with(command: _Command) -> None:
    command.wait()
    os.kill(os.getpid(), signal.SIGTERM)


def _run_daemon(config: Config, reload_config: Callable[[], Config]) -> bool:
    """Whether it only stepped down for `edgeq run`."""
    from edgeq.agent.agent import Agent
    from edgeq.agent.loop.daemon import Daemon

    def log(event: Event) -> None:
        with suppress(OSError):
            os.write(STDERR, f"edgeq: {printable(event['message'])}\n".encode())

    daemon = Daemon(Agent(config, log), reload_config, steps_down=True)
    daemon.run()
    return daemon.has_stepped_down
