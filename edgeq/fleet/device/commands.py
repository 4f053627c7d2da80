"""One-off commands: each is recorded, started at most once, and answered."""

from __future__ import annotations

import json
import logging
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from edgeq.errors import EdgeqError
from edgeq.fleet.actions import Actions, Document, Progress
from edgeq.fleet.device.ledger import Ledger
from edgeq.fleet.device.reporter import DeviceReporter
from edgeq.fleet.loop import Loop, Spawn
from edgeq.fleet.orders import COMMANDS, takes
from edgeq.fleet.wire import MAX_TEXT, Rejected, dig, encode, is_name, need

MAX_UNFINISHED = 16
MAX_REMEMBERED = 48
KEPT_OUTPUTS = 4  # older answers lose their output, which keeps the ledger small
MAX_OUTPUT_BYTES = 100_000
PROGRESS_GAP_S = 2.0
JUMP_THE_QUEUE = ("probe", "diagnostics", "cancel")  # these store nothing, so they work on any disk

log = logging.getLogger(__name__)


def explain(error: Exception) -> str:
    if not isinstance(error, EdgeqError):
        log.error("fleet: unexpected fault", exc_info=error)
    return (str(error) if isinstance(error, EdgeqError) else f"{type(error).__name__}: {error}")[:MAX_TEXT]


def _perform(actions: Actions, command: str, words: list[str], progress: Progress) -> Document | None:
    calls: dict[str, Callable[..., Any]] = {
        "probe": lambda: actions.probe(),
        "diagnostics": lambda: actions.diagnostics(),
        "requantize": lambda name, precision=None: actions.requantize(name, precision, progress),
        "benchmark": lambda name: actions.benchmark(name, progress),
        "pin": lambda name, variant: actions.pin(name, variant),
        "unpin": lambda name: actions.unpin(name),
        "set-profile": lambda name: actions.set_profile(name),
        "set-strategy": lambda name: actions.set_strategy(name),
        "rollback": lambda name: actions.roll_back(name),
        "remove": lambda name: actions.remove(name),
        "cancel": lambda: actions.cancel(),
    }
    payload = encode({"output": calls[command](*words)})
    if len(payload) > MAX_OUTPUT_BYTES:
        return {"note": f"The output is over the limit of {MAX_OUTPUT_BYTES:,} bytes. Read it on the device."}
    output: Document | None = json.loads(payload)["output"]
    return output


def _is_finished(record: Document) -> bool:
    return record["status"] in ("done", "failed")


def _answer(identity: str, record: Document) -> Document:
    status = record["status"] if _is_finished(record) else "accepted"
    return {"id": identity, "status": status} | {k: record[k] for k in ("output", "message") if k in record}


class Commands:
    def __init__(
        self,
        loop: Loop,
        spawn: Spawn,
        ledger: Ledger,
        reporter: DeviceReporter,
        actions: Actions,
        give_up: Callable[[str], None],
    ) -> None:
        self._loop, self._spawn, self._ledger = loop, spawn, ledger
        self._reporter, self._actions, self._give_up = reporter, actions, give_up
        self._queue: deque[str] = deque()  # the first is running

    def summary(self) -> Document:
        """The latest outcomes, for an operator who was not listening."""
        recent = list(self._ledger.entries.commands.items())[-8:]
        return {identity: _answer(identity, record)["status"] for identity, record in recent}

    def resume(self) -> None:
        for identity, record in self._ledger.entries.commands.items():
            if record["status"] == "accepted":
                self._start(identity)
            elif record["status"] == "running":
                message = (
                    "A restart interrupted it, and it is not run twice. Check the device, then send it anew."
                )
                self._finish(identity, {"status": "failed", "message": message})

    def take(self, order: Document, keys: dict[str, str]) -> None:
        identity, counter = need(order, str, "id"), need(order, int, "counter")
        command, words = need(order, str, "command"), need(order, list, "arguments")
        if not is_name(identity) or (command in COMMANDS and not takes(command, words)):
            raise Rejected("malformed")
        known = self._ledger.entries
        if identity in known.commands:  # the answer may have been lost
            self._reporter.result(_answer(identity, known.commands[identity]))
            raise Rejected("replayed")
        if counter <= known.counter or (dig(order, str, "epoch") or "") != known.epoch:
            self._refuse(identity, "It is older than an order already taken. Send it anew.")
            raise Rejected("replayed")
        busy = sum(not _is_finished(record) for record in known.commands.values()) >= MAX_UNFINISHED
        try:
            with self._ledger.change(must_write=command not in JUMP_THE_QUEUE) as entries:
                entries.counter, entries.keys = counter, keys
                entries.commands[identity] = {"command": command, "arguments": words, "status": "accepted"}
        except EdgeqError as error:
            self._refuse(identity, explain(error))
            return
        if command not in COMMANDS:
            self._finish(
                identity, {"status": "failed", "message": "This edgeq lacks that command. Upgrade it."}
            )
        elif busy and command != "cancel":
            message = f"{MAX_UNFINISHED} commands are waiting, which is the limit. Wait, or send 'cancel'."
            self._finish(identity, {"status": "failed", "message": message})
        else:
            self._reporter.result({"id": identity, "status": "accepted"})
            self._start(identity)

    def _refuse(self, identity: str, message: str) -> None:
        self._reporter.result({"id": identity, "status": "failed", "message": message})

    def _start(self, identity: str) -> None:
        if self._ledger.entries.commands[identity]["command"] not in JUMP_THE_QUEUE:
            self._queue.append(identity)
            if len(self._queue) > 1:
                return
        self._spawn(lambda: self._run(identity))

    def _run(self, identity: str) -> None:
        """On a worker thread."""
        next_progress_s = 0.0

        def progress(message: str) -> None:
            nonlocal next_progress_s
            if time.monotonic() >= next_progress_s:
                next_progress_s = time.monotonic() + PROGRESS_GAP_S
                self._reporter.result({"id": identity, "status": "progress", "message": message[:MAX_TEXT]})

        try:
            record = self._ledger.entries.commands[identity]
            with self._ledger.change(must_write=record["command"] not in JUMP_THE_QUEUE) as entries:
                entries.commands[identity]["status"] = "running"
            if record["command"] == "remove":  # from an operator whose desired state goes on naming the model
                self._give_up(record["arguments"][0])
            output = _perform(self._actions, record["command"], record["arguments"], progress)
            outcome: Document = {"status": "done"} | ({} if output is None else {"output": output})
        except Exception as error:
            outcome = {"status": "failed", "message": explain(error)}
        self._finish(identity, outcome)
        self._loop.call(lambda: self._start_after(identity))

    def _start_after(self, identity: str) -> None:
        if identity in self._queue:
            self._queue.popleft()
            if self._queue:
                following = self._queue[0]
                self._spawn(lambda: self._run(following))

    def _finish(self, identity: str, outcome: Document) -> None:
        with self._ledger.change(must_write=False) as entries:
            record = entries.commands[identity] = entries.commands.pop(identity) | outcome
            finished = [each for each in entries.commands if _is_finished(entries.commands[each])]
            for old in finished[:-KEPT_OUTPUTS]:
                entries.commands[old].pop("output", None)
            for old in finished[:-MAX_REMEMBERED]:
                del entries.commands[old]
        self._reporter.result(_answer(identity, record), durable=True)
        self._reporter.state_changed()
