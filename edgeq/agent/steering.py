"""Decide for every model, and switch."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

from edgeq.agent.events import Report, event
from edgeq.agent.measuring import usable_accelerators
from edgeq.agent.usage import Usage
from edgeq.agent.watch import Watch
from edgeq.card import Card, variant_of
from edgeq.errors import EdgeqError, InputError, suggest
from edgeq.policy.budget import memory_budget, share_budget
from edgeq.policy.decide import Decision, Needs, above_floor, decide
from edgeq.policy.pace import Pace, steady
from edgeq.runtime.backends import BUILTIN, XNNPACK, Backend, backend_stamp
from edgeq.store.integrity import Integrity
from edgeq.store.records import Active, Entry, Release
from edgeq.store.sealed import Damaged
from edgeq.store.store import Store
from edgeq.store.sweep import sweep

REPAIR_EVERY_S = 60.0  # on a disk that takes no writes, a repair fails every time


@dataclass(frozen=True)
class Standing:
    """A live model as last read."""

    entry: Entry
    release: Release
    cards: list[Card]  # those whose file is whole and whose back end is the one that was verified
    backends: dict[str, Backend]

    def file_of(self, card: Card) -> str:
        return f"releases/{self.release.id}/{self.release.variants[card.variant].file}"

    @property
    def pinned(self) -> Card | None:
        """Where the pinned rung's back end is gone, the same variant on the CPU."""
        by_name, pin = {card.name: card for card in self.cards}, self.entry.pinned or ""
        return by_name.get(pin) or by_name.get(variant_of(pin))

    @property
    def active(self) -> Card | None:
        now = self.entry.active
        running = (
            card for card in self.cards if now and (card.name, self.file_of(card)) == (now.rung, now.file)
        )
        return next(running, None)


class Steering:
    """Not safe across threads; the daemon calls it under its lock."""

    def __init__(self, store: Store, watch: Watch, report: Report) -> None:
        self.integrity = Integrity(store)
        self.usage = Usage()
        self.standings: dict[str, Standing] = {}
        self.decisions: dict[str, Decision] = {}
        self.troubles: dict[str, str] = {}
        self._store, self._watch, self._report = store, watch, report
        self._paces: dict[str, tuple[object, Pace]] = {}
        self._repair_at: dict[str, float] = {}
        self._announced: dict[str, Active | None] = {}
        for name in store.names():
            with suppress(EdgeqError):
                self._announced[name] = store.entry(name).active

    def steer(self) -> None:
        standings, troubles = {}, {}
        for name in self._store.names():
            try:
                if standing := self._read_or_repair(name):
                    standings[name] = standing
            except (EdgeqError, OSError) as error:
                if self._store.folder(name).exists():
                    troubles[name] = str(error)
        decisions = self._decide_all(standings)
        for name, decision in list(decisions.items()):
            try:
                standings[name] = self._apply(name, standings[name], decision)
            except (EdgeqError, OSError) as error:
                troubles[name] = f"Cannot switch to {decision.card.name}: {error}"
                self._paces.pop(name, None)
            now = standings[name].entry.active
            if now and now.rung != decision.card.name:
                del decisions[name]
            self._announce(name, now)
        for name, trouble in troubles.items():
            if name not in self.troubles:
                self._report(event("failure", name, trouble))
        self._announced = {
            name: rung for name, rung in self._announced.items() if name in standings | troubles
        }
        self._paces = {name: pace for name, pace in self._paces.items() if name in standings}
        self.standings, self.decisions, self.troubles = standings, decisions, troubles

    def go_live(self, name: str, release_id: str) -> None:
        """One write makes a built release live on its best rung, and keeps the old one for a rollback."""
        with self._store.locked():
            entry = self._store.entry(name)
            if entry.live == release_id:
                return
            standing = self._standing(name, entry, self._store.release(name, release_id))
            if not standing.cards:
                raise EdgeqError(f"'{name}' has no verified variant of that model. Add it again.")
            pinned = entry.pinned if standing.release.card(entry.pinned) else None
            entry = replace(entry, live=release_id, previous=entry.live, pinned=pinned)
            if entry.staged == release_id:
                entry = replace(entry, staged=None, promote=False)
            standing = replace(standing, entry=entry)
            active = self._active(standing, self._want(name, standing))
            self._store.save_entry(name, replace(entry, active=active))
            sweep(self._store)

    def pin(self, name: str, rung: str | None) -> None:
        self._store.require(name)
        with self._store.locked():
            entry, release = self._store.live(name)
            rungs = {card.name.lower(): card.name for card in release.cards}
            if rung is not None and rung.lower() not in rungs:
                raise InputError(f"'{name}' has no variant '{rung[:40]}'. {suggest(rung[:40], list(rungs))}")
            pinned = None if rung is None else rungs[rung.lower()]
            if pinned != entry.pinned:
                self._store.save_entry(name, replace(entry, pinned=pinned))

    def _whole_variants(self, name: str, release: Release) -> set[str]:
        folder, is_whole = self._store.release_folder(name, release.id), self.integrity.is_whole
        return {key for key, each in release.variants.items() if is_whole(folder / each.file, each.sha256)}

    def _standing(self, name: str, entry: Entry, release: Release) -> Standing:
        whole = self._whole_variants(name, release)
        backends = {
            backend.name: backend
            for backend in (XNNPACK, BUILTIN, *usable_accelerators(self._store, self._watch))
        }

        def runs(card: Card) -> bool:
            backend, verified = backends.get(card.backend), release.variants[card.variant].verified_with
            return backend in (XNNPACK, BUILTIN) or bool(
                backend and verified.get(backend.name) == backend_stamp(backend)
            )

        cards = [card for card in release.cards if card.variant in whole and runs(card)]
        return Standing(entry, release, cards, backends)

    def _read(self, name: str) -> Standing | None:
        entry = self._store.entry(name)
        return self._standing(name, entry, self._store.release(name, entry.live)) if entry.live else None

    def _read_or_repair(self, name: str) -> Standing | None:
        with suppress(Damaged):
            standing = self._read(name)
            if not standing or {card.variant for card in standing.cards} == set(standing.release.variants):
                self._repair_at.pop(name, None)
                return standing
        if time.monotonic() >= self._repair_at.get(name, 0):
            self._repair_at[name] = time.monotonic() + REPAIR_EVERY_S
            with suppress(EdgeqError, OSError):  # what is still whole can be used without a repair
                for finding in self.integrity.repair(name):
                    self._report(event("damage", name, finding))
        return self._read(name)

    def _want(self, name: str, standing: Standing, memory_cap_bytes: int | None = None) -> Decision:
        if pinned := standing.pinned:
            return Decision(
                pinned, f"Pinned to {pinned.name}. 'edgeq unpin {name}' lets the strategy choose."
            )
        active = standing.active
        needs = Needs(active.name if active else None, self.usage.slowdown(name), memory_cap_bytes)
        return decide(standing.cards, self._watch.conditions, self._watch.profile_of(name), needs)

    def _decide_all(self, standings: dict[str, Standing]) -> dict[str, Decision]:
        watch = self._watch
        usable = {name: standing for name, standing in standings.items() if standing.cards}
        wanted = {name: self._want(name, standing) for name, standing in usable.items()}
        caps = share_budget(
            {name: decision.card for name, decision in wanted.items()},
            {
                name: above_floor(standing.cards, watch.profile)
                for name, standing in usable.items()
                if not standing.pinned
            },
            memory_budget(watch.config.memory_budget_bytes, watch.snapshot),
        )
        wanted |= {name: self._want(name, usable[name], cap) for name, cap in caps.items()}
        return {name: self._paced(name, usable[name], decision) for name, decision in wanted.items()}

    def _paced(self, name: str, standing: Standing, wanted: Decision) -> Decision:
        # The dwell time is against noisy sensors. A new pin, profile or ladder acts at once.
        profile = self._watch.profile_of(name)
        premises = (standing.entry.pinned, profile, standing.cards)
        known, pace = self._paces.get(name, (None, Pace()))
        if known == premises:
            wanted, pace = steady(wanted, standing.active, pace, profile, time.monotonic())
        else:
            pace = Pace()
        self._paces[name] = (premises, pace)
        return wanted

    def _active(self, standing: Standing, decision: Decision) -> Active:
        card = decision.card
        sha256, backend = standing.release.variants[card.variant].sha256, standing.backends[card.backend]
        return Active(
            card.name, standing.file_of(card), sha256, card.threads, asdict(backend), decision.reason
        )

    def _apply(self, name: str, standing: Standing, decision: Decision) -> Standing:
        store, now, active = self._store, standing.entry.active, self._active(standing, decision)
        known = self.standings.get(name)
        # A reason quotes readings. Storing each new one would have an idle daemon write at every poll.
        reason_matters = known is None or known.entry.pinned != standing.entry.pinned
        unchanged = active == now if reason_matters else active.loads_like(now)
        if unchanged and store.linked_file(name) == active.file:
            return standing
        with store.locked():
            if store.live(name) != (standing.entry, standing.release):
                return standing  # someone else got there first, and the next poll sees what they did
            try:
                store.save_entry(name, entry := replace(standing.entry, active=active))
            except EdgeqError:
                if standing.active is None:  # a link needs no free block, and the old file may be damaged
                    store.point_at(name, active.file)
                elif standing.active == decision.card:
                    return standing
                raise
        return replace(standing, entry=entry)

    def _announce(self, name: str, now: Active | None) -> None:
        """Whoever made the switch, a command or this process."""
        before, self._announced[name] = self._announced.get(name), now
        if now and (not before or (before.rung, before.file) != (now.rung, now.file)):
            details = {"active": now.rung, "previous": before.rung if before else None}
            self._report(
                event("switch", name, now.reason, **details, backend=now.backend["name"], threads=now.threads)
            )
