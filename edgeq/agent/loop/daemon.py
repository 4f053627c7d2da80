"""The loop: read, decide, switch, report, and start whatever work is due."""

from __future__ import annotations

import math
import os
import select
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace

from edgeq.agent.agent import Agent
from edgeq.agent.building.queue import JobQueue
from edgeq.agent.config import Config
from edgeq.agent.deciding.usage import UsageReport
from edgeq.agent.events import event
from edgeq.agent.interfaces.remote import RemoteActions
from edgeq.agent.loop.maintenance import Maintenance
from edgeq.agent.loop.notify import Notifier
from edgeq.agent.loop.seat import Seat
from edgeq.agent.status import Document, describe, unknown_model_note, unknown_models
from edgeq.errors import EdgeqError
from edgeq.store.control import ask_daemon
from edgeq.store.disk import disk_problem, fill_reserve
from edgeq.store.locks import Busy, holding

TYPE_CHECKING = False  # paho and ssl are loaded only where there is a broker
if TYPE_CHECKING:
    from edgeq.fleet.actions import Actions
    from edgeq.fleet.node import FleetNode

FLUSH_S = 3.0
TAKE_OVER_S = 30.0


def _connect(agent: Agent, actions: Actions | None) -> FleetNode | None:
    if (settings := agent.monitor.config.fleet) is None:
        return None
    from edgeq.fleet.node import connect

    node = connect(settings, agent.store.root, actions)
    agent.listeners.append(node.event)
    return node


def run_once(agent: Agent) -> Document:
    """Probe, decide, report. Where a daemon owns the store, it is asked to do so."""
    agent.store.create()
    try:
        with holding(agent.store.models):
            node = _connect(agent, None)
            agent.recover()
            agent.switcher.update()
            if node:
                node.state(agent.state())
                node.metrics(agent.metrics())
                node.close(FLUSH_S)
            agent.after_switch.finish()
    except Busy:
        return agent.settle()
    return describe(agent.store, agent.live() | {"broker_problem": node.problem if node else None})


class _Wakes:
    """A pipe, since before Python 3.11 a queue's time-out follows the wall clock when that is set back."""

    def __init__(self) -> None:
        self._reading, self._writing = os.pipe()
        os.set_blocking(self._writing, False)

    def put(self, cause: int) -> None:
        with suppress(BlockingIOError):
            os.write(self._writing, bytes([cause]))

    def take(self, timeout_s: float) -> int | None:
        return os.read(self._reading, 1)[0] if select.select([self._reading], [], [], timeout_s)[0] else None


class Daemon:
    def __init__(self, agent: Agent, reload_config: Callable[[], Config], steps_down: bool = False) -> None:
        """With `steps_down`, it ends when another daemon wants the store."""
        self.has_stepped_down = False
        self._agent, self._reload_config, self._steps_down = agent, reload_config, steps_down
        self._wakes = _Wakes()
        self._notifier = Notifier()
        self._seat = Seat(agent, self._answer)
        self._jobs = JobQueue(agent.monitor, agent.report, on_done=lambda: self._wakes.put(0))
        self._maintenance = Maintenance(
            agent.store, agent.monitor, agent.builder, agent.switcher.integrity, agent.go_live, agent.report
        )
        self._node: FleetNode | None = None
        self._published: object = None
        self._metrics_at = 0.0
        self._fault = ""

    def run(self) -> None:
        agent = self._agent
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda number, _: self._wakes.put(number))
        with ExitStack() as stack:
            stack.callback(self._seat.unlock)
            is_taking_over = not self._steps_down and ask_daemon(agent.store.root, "step_down")
            self._seat.lock(TAKE_OVER_S if is_taking_over else 1)
            with agent.lock:  # no order from the fleet is obeyed before the store is checked
                stack.callback(self._jobs.close)
                self._node = _connect(agent, RemoteActions(agent, self._jobs, self.poll))
                if self._node:  # closed before the jobs, or it would take a cancelled build for a failed one
                    stack.callback(self._node.close, FLUSH_S)
                agent.recover()
                self._report_unknown_models()
                self.poll()
            stack.callback(self._seat.stop_listening)
            self._seat.listen()
            self._notifier.send("READY=1")
            self._loop()
            self._notifier.send("STOPPING=1")
            with agent.lock:
                agent.switcher.pacing.savings.save()

    def _loop(self) -> None:
        polled_at = time.monotonic()
        while True:
            self._notifier.send("WATCHDOG=1")
            due_at = polled_at + self._agent.monitor.profile.poll_s
            wait_s = min(due_at - time.monotonic(), self._notifier.watchdog_every_s or math.inf)
            wake = self._wakes.take(max(0, wait_s))
            if wake in (signal.SIGTERM, signal.SIGINT):
                return
            if wake == signal.SIGHUP:
                self._reload()
            if wake is not None or time.monotonic() >= due_at:
                polled_at = time.monotonic()
                self.poll()

    def poll(self) -> None:
        agent = self._agent
        with agent.lock:
            try:
                self._seat.renew_if_deleted()
                fill_reserve(agent.store.root)
                agent.monitor.read()
                self._maintenance.take_in_found_models()
                agent.switcher.update()
                for name, live in agent.switcher.live_models.items():
                    self._maintenance.apply_consent(name, live.release)
                agent.switcher.pacing.savings.save_if_due()
                self._publish()
                if self._jobs.idle:
                    any(map(self._jobs.offer, self._maintenance.due(agent.switcher.live_models)))
                self._fault = ""
            except (EdgeqError, OSError) as error:  # a failing disk; the application keeps its model
                if str(error) != self._fault:
                    agent.report(event("failure", None, error))
                self._fault = str(error)

    def _publish(self) -> None:
        agent, settings = self._agent, self._agent.monitor.config.fleet
        if not self._node or not settings:
            return
        # A reason quotes readings, so a new one alone is no change of state.
        levels = {kind: pressure.level for kind, pressure in agent.monitor.conditions.pressures.items()}
        live_models, decisions = dict(agent.switcher.live_models), agent.switcher.decisions
        news = (
            live_models,
            # A pin's reason quotes none, and tells whose the pin is.
            [
                decisions[name].reason
                for name, live in live_models.items()
                if live.pinned and name in decisions
            ],
            agent.monitor.profile,
            levels,
            dict(agent.switcher.unapplied),
            [(goal.text, bool(goal.unmet)) for goal in agent.switcher.pacing.allowance.goals],
            len(agent.monitor.snapshot.npus),
            disk_problem(agent.store.root),
            self._seat.renewals,
        )
        changed = news != self._published
        if changed:
            self._node.state(agent.state())
            self._published = news
        if changed or time.monotonic() >= self._metrics_at:
            self._node.metrics(agent.metrics())
            self._metrics_at = time.monotonic() + settings.metrics_interval_s

    def _reload(self) -> None:
        monitor = self._agent.monitor
        try:
            config, old = self._reload_config(), monitor.config
            # These are wired in at the start.
            kept = replace(config, state_dir=old.state_dir, sysroot=old.sysroot, fleet=old.fleet)
            with self._agent.lock:
                monitor.configure(kept)
        except (EdgeqError, OSError) as error:
            self._agent.rejected_reload = str(error)
            self._agent.report(event("failure", None, f"Keeping the old settings. {error}"))
            return
        self._agent.rejected_reload = None
        note = "" if kept == config else " A new state_dir, sysroot or fleet needs a restart."
        self._agent.report(
            event("reload", None, f"Reloaded, with the profile '{monitor.profile.name}'.{note}")
        )
        self._report_unknown_models()

    def _report_unknown_models(self) -> None:
        for name, hint in unknown_models(self._agent.store, self._agent.monitor.config.models).items():
            self._agent.report(event("settings", None, unknown_model_note(name, hint)))

    def _answer(self, request: Document) -> Document:
        agent, kind = self._agent, request["request"]
        if kind == "refresh":
            self.poll()
        if kind == "step_down" and self._steps_down:
            self.has_stepped_down = True
            self._wakes.put(signal.SIGTERM)
            return {"daemon": False}
        if kind == "give_way":
            self._jobs.cancel_chore()
            return {}
        with agent.lock:
            if kind in ("status", "refresh"):
                problem = self._node.problem if self._node else None
                return agent.live() | {"daemon": True, "job": self._jobs.running, "broker_problem": problem}
            if kind == "report":
                return agent.advise(request["model"], UsageReport.from_json(request))
        raise LookupError(kind)
