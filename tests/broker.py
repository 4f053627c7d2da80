"""A real Mosquitto on a free loopback port."""

from __future__ import annotations

import getpass
import json
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

PATIENCE_S = 60.0  # only ever waited out by a failing test


def wait_for(condition: Callable[[], Any], timeout_s: float = PATIENCE_S) -> Any:
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def find_program(name: str) -> str:
    program = shutil.which(name) or shutil.which(name, path="/usr/sbin:/usr/local/sbin:/opt/homebrew/sbin")
    if program is None:
        (pytest.fail if os.getenv("CI") else pytest.skip)(f"{name} is not installed")
    return program


class Subscriber:
    """Keeps every message under a topic filter, as `mosquitto_sub` would print them."""

    def __init__(self, port: int, pattern: str) -> None:
        self.messages: list[tuple[str, bytes]] = []
        subscribed = []
        self._client = client = Client(CallbackAPIVersion.VERSION2)
        client.reconnect_delay_set(0.05, 0.2)
        client.on_connect = lambda *_: client.subscribe(pattern, 1)
        client.on_subscribe = lambda *_: subscribed.append(True)
        client.on_message = lambda _, __, message: self.messages.append((message.topic, message.payload))
        client.connect("127.0.0.1", port)
        client.loop_start()
        wait_for(lambda: subscribed)

    def documents(self, kind: str) -> list[Any]:
        """The JSON payloads so far on topics that end in /kind."""
        return [
            json.loads(body) for topic, body in list(self.messages) if topic.endswith(f"/{kind}") and body
        ]

    def wait(self, kind: str, matches: Callable[[Any], Any] = lambda document: True) -> Any:
        return wait_for(lambda: next(filter(matches, self.documents(kind)), None))

    def publish(self, topic: str, payload: bytes, retain: bool = False) -> None:
        self._client.publish(topic, payload, 1, retain).wait_for_publish(PATIENCE_S)

    def close(self) -> None:
        self._client.disconnect()
        self._client.loop_stop()


class Broker:
    """`with Broker(tmp_path) as broker:` gives `broker.url`. It keeps nothing across a restart."""

    def __init__(self, folder: Path, config: Path | None = None, port: int | None = None) -> None:
        self._program = find_program("mosquitto")
        self.port = port or free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self._log = folder / f"mosquitto-{self.port}.log"
        self._config = config or folder / f"mosquitto-{self.port}.conf"
        if config is None:
            self._config.write_text(
                f"listener {self.port} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n"
                f"user {getpass.getuser()}\n"
            )
        self._process: subprocess.Popen[bytes] | None = None
        self._subscribers: list[Subscriber] = []

    def __enter__(self) -> Broker:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        for subscriber in self._subscribers:
            subscriber.close()
        self.stop()

    def start(self) -> None:
        with self._log.open("ab") as log:
            self._process = subprocess.Popen([self._program, "-c", self._config], stdout=log, stderr=log)
        wait_for(self._accepts)

    def stop(self) -> None:
        """As a power cut would."""
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None

    def restart(self) -> None:
        self.stop()
        self.start()

    def subscribe(self, pattern: str = "#") -> Subscriber:
        self._subscribers.append(Subscriber(self.port, pattern))
        return self._subscribers[-1]

    def _accepts(self) -> bool:
        assert self._process and self._process.poll() is None, self._log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
