"""The parts of the agent, wired together. The daemon keeps one alive; a command uses one briefly."""

from __future__ import annotations

import threading
from contextlib import suppress

from edgeq.agent.building.builder import Builder
from edgeq.agent.config import Config
from edgeq.agent.deciding.after_switch import AfterSwitch
from edgeq.agent.deciding.switcher import Switcher
from edgeq.agent.deciding.usage import UsageReport
from edgeq.agent.events import Event, Report, event
from edgeq.agent.monitor import Monitor
from edgeq.agent.reports import (
    checks_document,
    goal_documents,
    metrics_document,
    state_document,
    usage_document,
)
from edgeq.agent.status import Document, describe, unknown_models
from edgeq.errors import EdgeqError
from edgeq.store.control import ask_daemon
from edgeq.store.disk import disk_problem, free_bytes
from edgeq.store.store import Store
from edgeq.store.sweep import sweep


class Agent:
    def __init__(self, config: Config, report: Report) -> None:
        self.listeners = [report]
        self.lock = threading.RLock()  # around the monitor's readings and the switcher
        self.store = Store(config.state_dir)
        self.monitor = Monitor(config)
        self.switcher = Switcher(self.store, self.monitor, self.report)
        self.builder = Builder(self.store, self.monitor, self.report)
        self.after_switch = AfterSwitch(self.report)
        self.rejected_reload: str | None = None  # why the settings in force are not those in the files

    def report(self, happened: Event) -> None:
        if happened["kind"] == "switch" and (command := self.monitor.config.after_switch):
            self.after_switch.start(command, happened, self.store.current(str(happened["model"])))
        for listener in self.listeners:
            listener(happened)

    def recover(self) -> None:
        """Clear up after a power cut, and check every file's hash."""
        self.store.create()
        self.switcher.announces_findings = True
        for name in self.store.names():
            with suppress(EdgeqError, OSError):  # switcher reports what stays broken
                for finding in self.switcher.integrity.repair(name):
                    self.report(event("damage", name, finding))
        with suppress(EdgeqError, OSError):
            sweep(self.store)

    def go_live(self, name: str, release_id: str) -> None:
        with self.lock:
            self.switcher.go_live(name, release_id)

    def settle(self) -> Document:
        """After a command changed the store: have the daemon act on it or, with none running, act here."""
        live = ask_daemon(self.store.root, "refresh", timeout_s=30)
        if live is None:
            self.switcher.update()
            self.after_switch.finish()
        return describe(self.store, live or self.live())

    def live(self) -> Document:
        """What `status` cannot read from the store."""
        switcher, profile = self.switcher, self.monitor.profile
        return {
            "profile": profile.name,
            "strategy": profile.strategy,
            "building_deferred": self.monitor.obstacle(),
            "rejected_reload": self.rejected_reload,
            "unknown_models": unknown_models(self.store, self.monitor.config.models),
            "problems": switcher.troubles,
            "goals": goal_documents(switcher),
            "models": {
                name: {"active": live.entry.active and live.entry.active.rung}
                | switcher.explain(name)
                | usage_document(switcher, name)
                | checks_document(switcher, name)
                for name, live in switcher.live_models.items()
            },
        }

    def advise(self, name: str, report: UsageReport) -> Document:
        """Take an application's report, and tell it the rate and the rung to follow."""
        live = self.switcher.live_models[name]
        if self.switcher.findings.take(name, live, report.wrong):
            self.switcher.update()
            live = self.switcher.live_models[name]
        advice = self.switcher.pacing.answer(name, live, self.switcher.decisions.get(name), report)
        if active := live.entry.active:
            advice |= {"rung": active.rung, "file": active.file, "sha256": active.sha256}
            advice |= {"backend": active.backend["name"], "threads": active.threads}
        return advice

    def state(self) -> Document:
        state = state_document(self.monitor.snapshot, self.monitor.profile, self.switcher)
        return state | {"disk_problem": disk_problem(self.store.root)}

    def metrics(self) -> Document:
        decisions = self.switcher.decisions
        usage = {name: usage_document(self.switcher, name) for name in decisions}
        metrics = metrics_document(self.monitor.snapshot, decisions, usage)
        return metrics | {"disk_free_bytes": free_bytes(self.store.root)}
