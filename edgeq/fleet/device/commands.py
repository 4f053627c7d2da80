"""One-off commands: each is recorded, started at most once, and answered."""

from __future__ import annotations

import json
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from edgeq.errors import EdgeqError
from edgeq.fleet.actions import Actions, Progress
from edgeq.fleet.device.ledger import CommandRecord
from edgeq.fleet.device.wiring import Wiring, explain
from edgeq.fleet.orders import COMMANDS, Command
from edgeq.fleet.reports import Answer
from edgeq.fleet.wire import MAX_TEXT, Rejected, encode

MAX_UNFINISHED = 16
MAX_REMEMBERED = 48
KEPT_OUTPUTS = 4  # older answers lose their output, which keeps the ledger small
MAX_OUTPUT_BYTES = 100_000
PROGRESS_GAP_S = 2.0
JUMP_THE_QUEUE = ("probe", "diagnostics", "cancel")  # these store nothing, so they work on any disk
INTERRUPTED = "A restart interrupted it, and it is not run twice. Check the device, then send it anew."
TOO_MANY = f"{MAX_UNFINISHED} commands are waiting, which is the limit. Wait, or send 'cancel'."
TOO_LONG = f"The output is over the limit of {MAX_OUTPUT_BYTES:,} bytes. Read it on the device."


def _perform(actions: Actions, command: str, words: tuple[str, ...], progress: Progress) -> object:
    if command == "requantize":
        return actions.requantize(words[0], words[1] if words[1:] else None, progress)
    if command == "benchmark":
        return actions.benchmark(words[0], progress)
    # The others are in COMMANDS too, and take only their arguments.
    return getattr(actions, "roll_back" if command == "rollback" else command.replace("-", "_"))(*words)


def _answer(identity: str, record: CommandRecord) -> Answer:
    status = record.status if record.is_finished else "accepted"
    return Answer(identity, status, record.message, record.output)


class Commands:
    def __init__(self, wiring: Wiring, give_up: Callable[[str], None]) -> None:
        self._wiring, self._give_up = wiring, give_up
        self._ledger, self._reporter = wiring.ledger, wiring.reporter
        self._queue: deque[str] = deque()  # the first is running

    def summary(self) -> dict[str, str]:
        """The latest outcomes, for an operator who was not listening."""
        recent = list(self._ledger.entries.commands.items())[-8:]
        return {identity: _answer(identity, record).status for identity, record in recent}

    def resume(self) -> None:
        for identity, record in self._ledger.entries.commands.items():
            if record.status == "accepted":
                self._start(identity)
            elif record.status == "running":
                self._finish(Answer(identity, "failed", INTERRUPTED))

    def take(self, order: Command, keys: dict[str, str]) -> None:
        known, failure = self._ledger.entries, partial(Answer, order.id, "failed")
        if order.id in known.commands:  # the answer may have been lost
            self._reporter.result(_answer(order.id, known.commands[order.id]))
            raise Rejected("replayed")
        if order.counter <= known.counter or order.epoch != known.epoch:
            self._reporter.result(failure("It is older than an order already taken. Send it anew."))
            raise Rejected("replayed")
        is_busy = sum(not record.is_finished for record in known.commands.values()) >= MAX_UNFINISHED
        try:
            with self._ledger.change(must_write=order.command not in JUMP_THE_QUEUE) as entries:
                entries.counter, entries.keys = order.counter, keys
                entries.commands[order.id] = CommandRecord(order.command, order.arguments)
        except EdgeqError as error:
            self._reporter.result(failure(explain(error)))
            return
        if order.command not in COMMANDS:
            self._finish(failure("This edgeq lacks that command. Upgrade it."))
        elif is_busy and order.command != "cancel":
            self._finish(failure(TOO_MANY))
        else:
            self._reporter.result(Answer(order.id, "accepted"))
            self._start(order.id)

    def _start(self, identity: str) -> None:
        if self._ledger.entries.commands[identity].command not in JUMP_THE_QUEUE:
            self._queue.append(identity)
            if len(self._queue) > 1:
                return
        self._wiring.spawn(partial(self._run, identity))

    def _run(self, identity: str) -> None:
        """On a worker thread."""
        next_progress_s = 0.0

        def progress(message: str) -> None:
            nonlocal next_progress_s
            if time.monotonic() >= next_progress_s:
                next_progress_s = time.monotonic() + PROGRESS_GAP_S
                self._reporter.result(Answer(identity, "progress", message[:MAX_TEXT]))

        try:
            record = self._ledger.entries.commands[identity]
            with self._ledger.change(must_write=record.command not in JUMP_THE_QUEUE) as entries:
                entries.commands[identity] = replace(record, status="running")
            if record.command == "remove":  # from an operator whose desired state goes on naming the model
                self._give_up(record.arguments[0])
            result = _perform(self._wiring.actions, record.command, record.arguments, progress)
            sent = encode({"output": result})
            output = json.loads(sent)["output"] if len(sent) <= MAX_OUTPUT_BYTES else {"note": TOO_LONG}
            answer = Answer(identity, "done", output=output)
        except Exception as error:
            answer = Answer(identity, "failed", explain(error))
        self._finish(answer)
        self._wiring.loop.call(partial(self._start_after, identity))

    def _start_after(self, identity: str) -> None:
        if identity in self._queue:
            self._queue.popleft()
            if self._queue:
                self._wiring.spawn(partial(self._run, self._queue[0]))

    def _finish(self, answer: Answer) -> None:
        with self._ledger.change(must_write=False) as entries:
            records = entries.commands
            records[answer.id] = replace(
                records.pop(answer.id), status=answer.status, message=answer.message, output=answer.output
            )
            finished = [identity for identity, record in records.items() if record.is_finished]
            for old in finished[:-KEPT_OUTPUTS]:
                records[old] = replace(records[old], output=None)
            for old in finished[:-MAX_REMEMBERED]:
                del records[old]
        self._reporter.result(answer, durable=True)
        self._reporter.state_changed()
