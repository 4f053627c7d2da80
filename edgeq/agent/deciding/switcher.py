"""Decide for every model, and switch."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import asdict, replace

from edgeq.agent.building.measuring import usable_accelerators
from edgeq.agent.deciding.findings import Findings
from edgeq.agent.deciding.live_model import LiveModel
from edgeq.agent.deciding.pacing import Pacing
from edgeq.agent.events import Report, event
from edgeq.agent.monitor import Monitor
from edgeq.card import Card
from edgeq.errors import EdgeqError, InputError, suggest
from edgeq.policy.decide import Constraints, Decision, above_floor, decide, with_goal_rate
from edgeq.policy.dwell import SwitchHistory, apply_dwell
from edgeq.policy.ladder import clearly_cheaper_or_source
from edgeq.policy.memory_budget import memory_budget, share_budget
from edgeq.runtime.backends import ON_THE_CPU, backend_stamp
from edgeq.store.checksummed import Damaged
from edgeq.store.found import EXEC, WAITING
from edgeq.store.integrity import Integrity
from edgeq.store.memory_limits import MemoryLimits, save_memory_limits
from edgeq.store.records import Active, Entry, Release
from edgeq.store.store import Store
from edgeq.store.sweep import sweep

REPAIR_EVERY_S = 60.0  # on a disk that takes no writes, a repair fails every time
NONE_CLEARLY_CHEAPER = "No rung is clearly cheaper here, so the program's own model runs, on its own threads."


class Switcher:
    """Not safe across threads; the daemon calls it under its lock."""

    def __init__(self, store: Store, monitor: Monitor, report: Report) -> None:
        self.integrity = Integrity(store)
        self.pacing = Pacing(store, monitor, report)
        self.usage = self.pacing.usage
        self.findings = Findings(store, report)
        self.announces_findings = False  # a command does not, or the fleet would never hear of them
        self.live_models: dict[str, LiveModel] = {}
        self.decisions: dict[str, Decision] = {}
        self.troubles: dict[str, str] = {}
        self.unapplied: dict[str, str] = {}  # the rung that was decided on, where the switch failed
        self._store, self._monitor, self._report = store, monitor, report
        self._histories: dict[str, tuple[object, SwitchHistory]] = {}
        self._repair_at: dict[str, float] = {}
        self._announced: dict[str, Active | None] = {}
        for name in store.names():
            with suppress(EdgeqError):
                self._announced[name] = store.entry(name).active

    def update(self) -> None:
        live_models, troubles = {}, {}
        for name in self._store.names():
            try:
                if live := self._read_or_repair(name):
                    live_models[name] = live
            except (EdgeqError, OSError) as error:
                if self._store.folder(name).exists():
                    troubles[name] = str(error)
        self.pacing.keep_only([*live_models, *troubles])
        self.pacing.update(live_models)
        self._share_memory_limits()
        if self.announces_findings:
            self.findings.announce(live_models)
        decisions, unapplied = self._decide_all(live_models), {}
        for name, decision in list(decisions.items()):
            try:
                live_models[name] = self._apply(name, live_models[name], decision)
            except (EdgeqError, OSError) as error:
                troubles[name] = f"Cannot switch to {decision.card.name}: {error}"
                unapplied[name] = decision.card.name
                self._histories.pop(name, None)
            now, running = live_models[name].entry.active, live_models[name].active
            if running and running.name != decision.card.name:
                decisions[name] = replace(decision, card=running, reason=now.reason if now else "")
            elif now and now.rung != decision.card.name:
                del decisions[name]
            self._announce(name, now)
        allowance = self.pacing.allowance
        decisions = {name: with_goal_rate(each, allowance, name) for name, each in decisions.items()}
        for name, trouble in troubles.items():
            if name not in self.troubles:
                self._report(event("failure", name, trouble))
        self._announced = {
            name: rung for name, rung in self._announced.items() if name in live_models | troubles
        }
        self._histories = {name: history for name, history in self._histories.items() if name in live_models}
        self.live_models, self.decisions, self.troubles = live_models, decisions, troubles
        self.unapplied = unapplied

    def explain(self, name: str) -> dict[str, str | None]:
        """The reason as of now, which the store does not keep, and the rung that could not be switched to."""
        decision, stored = self.decisions.get(name), self.live_models[name].entry.active
        latest = decision or stored
        reason = latest.reason if latest else None
        if name in self.unapplied:
            still_on = f" It is still on {stored.rung}." if stored else ""
            reason = f"{self.troubles[name]}{still_on}"
        return {"reason": reason, "unapplied": self.unapplied.get(name)}

    def go_live(self, name: str, release_id: str, is_rollback: bool = False) -> None:
        """One write makes a built release live on its best rung, and keeps the old one for a rollback.

        A rollback drops the release that it leaves, so a second one cannot bring that back.
        """
        with self._store.locked():
            entry = self._store.entry(name)
            if entry.live == release_id:
                return
            live = self._live_model(name, entry, self._store.release(name, release_id))
            if not live.cards:
                raise EdgeqError(f"'{name}' has no verified variant of that model. Add it again.")
            entry = entry.pinned_to(live.release.card(entry.pinned))
            if is_rollback:
                entry = replace(entry, live=release_id, previous=None, rolled_back=entry.live)
            else:
                entry = replace(entry, live=release_id, previous=entry.live, rolled_back=None)
            if entry.staged == release_id:
                entry = replace(entry, staged=None, promote=False)
            live = replace(live, entry=entry)
            active = self._active(live, self._want(name, live))
            self._store.save_entry(name, replace(entry, active=active))
            sweep(self._store)

    def roll_back(self, name: str) -> None:
        self._store.require(name)
        with self._store.locked():
            if (previous := self._store.entry(name).previous) is None:
                raise InputError(f"'{name}' has no previous model. Add or deploy the one that you want.")
            self.go_live(name, previous, is_rollback=True)

    def pin(self, name: str, rung: str | None) -> None:
        self._store.require(name)
        with self._store.locked():
            entry, release = self._store.live(name)
            rungs = {key.lower(): variant.cards[0] for key, variant in release.variants.items()}
            rungs |= {card.name.lower(): card for card in release.cards}
            if rung is not None and rung.lower() not in rungs:
                raise InputError(f"'{name}' has no variant '{rung[:40]}'. {suggest(rung[:40], list(rungs))}")
            changed = entry.pinned_to(None if rung is None else rungs[rung.lower()])
            if changed != entry:
                self._store.save_entry(name, changed)

    def _share_memory_limits(self) -> None:
        limits = MemoryLimits(
            self._monitor.config.memory_budget_bytes, self._monitor.profile.memory_critical_bytes
        )
        with suppress(EdgeqError, OSError):  # tried again at the next poll
            save_memory_limits(self._store, limits)

    def _whole_variants(self, name: str, release: Release) -> set[str]:
        folder, is_whole = self._store.release_folder(name, release.id), self.integrity.is_whole
        return {key for key, each in release.variants.items() if is_whole(folder / each.file, each.sha256)}

    def _live_model(self, name: str, entry: Entry, release: Release) -> LiveModel:
        whole = self._whole_variants(name, release)
        backends = {
            backend.name: backend
            for backend in (*ON_THE_CPU, *usable_accelerators(self._store, self._monitor))
        }

        def runs(card: Card) -> bool:
            backend, verified = backends.get(card.backend), release.variants[card.variant].verified_with
            return backend in ON_THE_CPU or bool(
                backend and verified.get(backend.name) == backend_stamp(backend)
            )

        cards = [card for card in release.cards if card.variant in whole and runs(card)]
        return LiveModel(entry, release, cards, backends, self.findings.of(name, release))

    def _read(self, name: str) -> LiveModel | None:
        entry = self._store.entry(name)
        return self._live_model(name, entry, self._store.release(name, entry.live)) if entry.live else None

    def _read_or_repair(self, name: str) -> LiveModel | None:
        with suppress(Damaged):
            live = self._read(name)
            if not live or {card.variant for card in live.cards} == set(live.release.variants):
                self._repair_at.pop(name, None)
                return live
        if time.monotonic() >= self._repair_at.get(name, 0):
            self._repair_at[name] = time.monotonic() + REPAIR_EVERY_S
            with suppress(EdgeqError, OSError):  # what is still whole can be used without a repair
                for finding in self.integrity.repair(name):
                    self._report(event("damage", name, finding))
        return self._read(name)

    def _want(self, name: str, live: LiveModel, memory_cap_bytes: int | None = None) -> Decision:
        if pinned := live.pinned:
            return Decision(pinned, self._pin_reason(name, pinned))
        if live.release.is_gathering and not live.release.has_samples:
            return Decision(live.cards[0], WAITING)
        active, allowance = live.active, self.pacing.allowance
        constraints = Constraints(
            active.name if active else None,
            self.usage.slowdown(name),
            memory_cap_bytes,
            allowance.affordable_shares.get(name),
            allowance.purpose,
        )
        # A program keeps its own model loaded, so a rung that is only smaller would add to its memory.
        cards = clearly_cheaper_or_source(live.trusted) if live.release.found_by == EXEC else live.trusted
        decision = decide(cards, self._monitor.conditions, self._monitor.profile_of(name), constraints)
        if len(cards) == 1 < len(live.trusted):
            decision = replace(decision, reason=NONE_CLEARLY_CHEAPER)
        if not live.wrong:
            return decision
        rungs = " and ".join(finding.rung for finding in live.wrong)
        is_pinned = live.finding_against(live.release.card(live.entry.pinned))
        pin = f", so the pin to {live.entry.pinned} is not followed" if is_pinned else ""
        return replace(decision, reason=f"{rungs} proved wrong on real inputs{pin}. {decision.reason}")

    def _pin_reason(self, name: str, pinned: Card) -> str:
        """The operator reads it too. A pin of theirs comes back after a local unpin."""
        who, command = "", f"'edgeq unpin {name}' on the device"
        if fleet := self._monitor.config.fleet:
            from edgeq.fleet.device.ledger import desired_on

            if desired_on(self._store.root).pin_of(name):
                who = " by the fleet's operator"
                command = f"'edgeq fleet send unpin {name} --device {fleet.device}'"
        return f"Pinned to {pinned.name}{who}. {command} lets the strategy choose."

    def _decide_all(self, live_models: dict[str, LiveModel]) -> dict[str, Decision]:
        monitor = self._monitor
        usable = {name: live for name, live in live_models.items() if live.cards}
        wanted = {name: self._want(name, live) for name, live in usable.items()}
        caps = share_budget(
            {name: decision.card for name, decision in wanted.items()},
            {
                name: above_floor(live.trusted, monitor.profile)
                for name, live in usable.items()
                if not live.pinned
            },
            memory_budget(monitor.config.memory_budget_bytes, monitor.snapshot),
        )
        wanted |= {name: self._want(name, usable[name], cap) for name, cap in caps.items()}
        return {name: self._after_dwell(name, usable[name], decision) for name, decision in wanted.items()}

    def _after_dwell(self, name: str, live: LiveModel, wanted: Decision) -> Decision:
        # The dwell time is against noisy sensors. A new pin, profile or ladder acts at once.
        profile = self._monitor.profile_of(name)
        premises = (live.entry.pinned, profile, live.trusted)
        known, history = self._histories.get(name, (None, SwitchHistory()))
        if known == premises:
            wanted, history = apply_dwell(wanted, live.active, history, profile, time.monotonic())
        else:
            history = SwitchHistory()
        self._histories[name] = (premises, history)
        return wanted

    def _active(self, live: LiveModel, decision: Decision) -> Active:
        card = decision.card
        sha256, backend = live.release.variants[card.variant].sha256, live.backends[card.backend]
        return Active(
            card.name,
            live.file_of(card),
            sha256,
            card.threads,
            asdict(backend),
            decision.reason,
            card.variant,
        )

    def _apply(self, name: str, live: LiveModel, decision: Decision) -> LiveModel:
        store, now, active = self._store, live.entry.active, self._active(live, decision)
        known = self.live_models.get(name)
        # A reason quotes readings. Storing each new one would have an idle daemon write at every poll.
        reason_matters = known is None or (known.entry.pinned, known.wrong) != (live.entry.pinned, live.wrong)
        unchanged = active == now if reason_matters else active.loads_like(now)
        if unchanged and store.linked_file(name) == active.file:
            return live
        with store.locked():
            if store.live(name) != (live.entry, live.release):
                return live  # someone else got there first, and the next poll sees what they did
            try:
                store.save_entry(name, entry := replace(live.entry, active=active))
            except EdgeqError:
                if live.active is None:  # a link needs no free block, and the old file may be damaged
                    store.point_at(name, active.file)
                elif live.active == decision.card:
                    return live
                raise
        return replace(live, entry=entry)

    def _announce(self, name: str, now: Active | None) -> None:
        """Whoever made the switch, a command or this process."""
        before, self._announced[name] = self._announced.get(name), now
        if now and (not before or (before.rung, before.file) != (now.rung, now.file)):
            details = {"active": now.rung, "previous": before.rung if before else None}
            self._report(
                event("switch", name, now.reason, **details, backend=now.backend["name"], threads=now.threads)
            )
