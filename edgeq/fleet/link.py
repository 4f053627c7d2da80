"""One connection to the broker, remade with back-off and jitter whenever it breaks."""

from __future__ import annotations

import logging
import random
import socket
import ssl
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

from paho.mqtt.client import Client, MQTTMessage, MQTTv5, MQTTv311
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from edgeq.fleet.credentials import Credentials
from edgeq.fleet.loop import Loop, Task
from edgeq.fleet.settings import FleetSettings
from edgeq.fleet.wire import MAX_MESSAGE_BYTES

FIRST_RETRY_S = 0.5
LONGEST_RETRY_S = 60.0
STEADY_S = 10.0  # only a connection that lasts ends the back-off; a broker may accept and drop at once
READ_BYTES = 1 << 16
LONGEST_HEADER_BYTES = 1 << 12

log = logging.getLogger(__name__)


class Listener(Protocol):
    def on_connect(self) -> None: ...

    def on_message(self, topic: str, payload: bytes, retained: bool) -> None: ...


class _Request(NamedTuple):
    topic: str | None  # of a publication
    then: Task | None
    refused: Task | None


def retry_delay_s(failures: int, chance: random.Random) -> float:
    """Spread over the whole interval, so that a fleet does not return in one wave."""
    return chance.uniform(0.1, 1.0) * min(LONGEST_RETRY_S, FIRST_RETRY_S * 2.0 ** min(failures, 16))


class _BoundedClient(Client):
    """paho keeps a packet of any size, up to 256 MB, and makes three system calls for each.

    This one reads ahead, and cuts a packet once it is plainly too long; it is then refused by its size.
    The public interface cannot: MQTT 3.1.1 has no size limit, and MQTT 5 leaves it to the broker.
    """

    unread = memoryview(b"")

    def _sock_recv(self, bufsize: int) -> bytes:
        del self._in_packet["packet"][MAX_MESSAGE_BYTES + LONGEST_HEADER_BYTES :]
        unread = self.unread or memoryview(super()._sock_recv(READ_BYTES))
        self.unread = unread[bufsize:] or _BoundedClient.unread
        return bytes(unread[:bufsize])

    def has_overridden_internals(self) -> bool:
        packet = getattr(self, "_in_packet", None)
        has_buffer = isinstance(packet, dict) and isinstance(packet.get("packet"), bytearray)
        return has_buffer and hasattr(Client, "_sock_recv")


class Link:
    """Sessions are clean and nothing is queued here: the listener sends again on each connect."""

    _chance = random.Random()

    def __init__(
        self,
        loop: Loop,
        settings: FleetSettings,
        credentials: Credentials,
        client_id: str,
        listener: Listener,
        will: tuple[str, bytes] | None = None,
    ) -> None:
        self.connected = False
        self.problem: str | None = None  # why there is no connection, or what the broker refused
        self.failures = 0
        self.quiet = False  # for a caller that shows `problem` itself
        self._loop, self._settings, self._credentials = loop, settings, credentials
        self._client_id, self._listener, self._will = client_id, listener, will
        self._turn = self._chance.randrange(len(settings.brokers))
        self._client: _BoundedClient | None = None
        self._descriptor = -1
        self._awaited: dict[int, _Request] = {}
        self._refused_topic: str | None = None
        self._closed = False

    @property
    def in_flight(self) -> int:
        return len(self._awaited)

    def open(self) -> None:
        if self._closed:
            return
        self._turn += 1
        self._broker = self._settings.brokers[self._turn % len(self._settings.brokers)]
        client = self._new_client()
        if not client.has_overridden_internals():
            self._retry("this paho-mqtt cannot limit a message's size. Install 'paho-mqtt>=2.1,<2.3'")
            return
        try:
            client.connect(self._broker.host, self._broker.port, self._settings.keepalive_s)
        except ssl.SSLCertVerificationError as error:
            self._retry(
                f"its certificate is not trusted ({error.verify_message}). Check 'ca_file' and the host"
            )
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or error
            self._retry(f"cannot be reached ({cause}). Check the address, and that the broker runs")
        else:
            connection = client.socket()
            assert isinstance(connection, socket.socket)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._client, self._descriptor = client, connection.fileno()
            self._refusal: str | None = None
            self._keep_alive(client)
            self._pump()

    def publish(
        self,
        topic: str,
        payload: bytes,
        retain: bool = False,
        then: Task | None = None,
        refused: Task | None = None,
    ) -> None:
        """Does nothing while disconnected. `then` runs once the broker has the message, and only then."""
        if self._client and self.connected:
            self._awaited[self._client.publish(topic, payload, 1, retain).mid] = _Request(
                topic, then, refused
            )
            self._watch()

    def subscribe(self, topics: Sequence[str], qos: int = 0, then: Task | None = None) -> None:
        if self._client and self.connected:
            number = self._client.subscribe([(topic, qos) for topic in topics])[1]
            self._awaited[number or 0] = _Request(None, then, then)
            self._watch()

    def unsubscribe(self, topics: Sequence[str], then: Task | None = None) -> None:
        if self._client and self.connected:
            self._awaited[self._client.unsubscribe(list(topics))[1] or 0] = _Request(None, then, then)
            self._watch()

    def after_backlog(self, then: Task) -> None:
        """Run `then` once all that the broker has queued for this client so far has arrived.

        The broker answers in order, so the answer to a request that changes nothing marks that moment.
        """
        self.unsubscribe([self._settings.topic("none")], then)

    def close(self) -> None:
        """With messages still unconfirmed, leave without a goodbye, so that the will is sent."""
        self._closed = True
        if self._client and self.connected and not self._awaited:
            self._client.disconnect()
            self._client.loop_write()
        self._drop()

    def _new_client(self) -> _BoundedClient:
        protocol = MQTTv311 if self._settings.protocol == "3.1.1" else MQTTv5
        client = _BoundedClient(
            CallbackAPIVersion.VERSION2, self._client_id, protocol=protocol, reconnect_on_failure=False
        )
        client.max_inflight_messages = 0 if protocol == MQTTv311 else 10  # MQTT 5 brokers enforce a window
        if self._settings.username:
            client.username_pw_set(self._settings.username, self._credentials.password)
        if self._broker.tls:
            client.tls_set_context(self._credentials.tls)
        if self._will:
            client.will_set(*self._will, qos=1, retain=True)
        client.on_connect, client.on_message = self._on_connect, self._on_message
        client.on_publish = client.on_subscribe = client.on_unsubscribe = self._on_answer
        client.on_socket_register_write = lambda *_: None  # with this set, paho writes only when told to
        return client

    def _watch(self) -> None:
        if self._client and self._client.socket():
            self._loop.watch(self._descriptor, self._pump, self._client.want_write())

    def _pump(self) -> None:
        client = self._client
        if client is None:
            return
        try:
            client.loop_read()
            while client.unread and client.socket():
                client.loop_read()
            client.loop_write()
        except Exception:  # paho raises on packets that it cannot parse
            log.exception("fleet: dropping the connection")
        else:
            if client.socket():
                self._watch()
                return
        if client is self._client:
            self._retry(self._refusal or self._loss())

    def _loss(self) -> str:
        if self.connected:
            return "the connection was lost. Trying again"
        return "closed the connection. Check its log, and mqtt:// against mqtts://"

    def _keep_alive(self, client: Client) -> None:
        if client is self._client:
            client.loop_misc()
            self._loop.later(client.keepalive / 4, lambda: self._keep_alive(client))
            self._loop.call(self._pump)

    def _on_connect(self, client: Client, _: Any, flags: Any, reason: ReasonCode, properties: Any) -> None:
        if reason.is_failure:
            self._refusal = f"refused the login ({reason}). Check 'username', the password and 'protocol'"
            return
        # Under MQTT 5 the broker may set another keepalive. paho 2.1 ignores that, and has no setter for it.
        client._keepalive = getattr(properties, "ServerKeepAlive", 0) or self._settings.keepalive_s
        if client.keepalive < self._settings.keepalive_s:  # the tick that is due would come too late
            self._loop.call(lambda: self._keep_alive(client))
        if not self.quiet:
            log.info("fleet: connected to %s", self._broker)
        self.connected, self.problem = True, None
        self._loop.later(STEADY_S, lambda: self._end_back_off(client))
        self._listener.on_connect()

    def _end_back_off(self, client: Client) -> None:
        if client is self._client:
            self.failures = 0

    def _on_message(self, client: Client, _: Any, message: MQTTMessage) -> None:
        self._listener.on_message(message.topic, bytes(message.payload), bool(message.retain))

    def _on_answer(self, client: Client, _: Any, mid: int, reasons: Any, properties: Any) -> None:
        request = self._awaited.pop(mid, _Request(None, None, None))
        refusal = next(
            (each for each in (reasons if isinstance(reasons, list) else [reasons]) if each.is_failure), None
        )
        if refusal:
            self._refused_topic = request.topic
            self._report(f"refused a topic ({refusal}). Check its ACL against the user, fleet and device")
        elif request.topic and request.topic == self._refused_topic:
            self.problem = self._refused_topic = None
        if task := request.refused if refusal else request.then:
            task()

    def _report(self, problem: str) -> None:
        problem = f"{self._broker}: {problem}."
        is_news = self.problem is None or (self.problem != problem and len(self._settings.brokers) == 1)
        if is_news and not self.quiet:
            log.warning("fleet: %s", problem)
        self.problem = problem

    def _drop(self) -> None:
        client, self._client, self.connected = self._client, None, False
        self._awaited.clear()
        if client:
            self._loop.forget(self._descriptor)
            with suppress(OSError):
                if connection := client.socket():
                    connection.close()

    def _retry(self, problem: str) -> None:
        self._drop()
        self._report(problem)
        self._loop.later(retry_delay_s(self.failures, self._chance), self.open)
        self.failures += 1
