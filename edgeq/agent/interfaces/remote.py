"""What the fleet may ask of this device. See `edgeq.fleet.actions` for each call's contract."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from edgeq.agent.agent import Agent
from edgeq.agent.building.queue import JobQueue, JobRunner
from edgeq.agent.events import event
from edgeq.agent.monitor import FLEET_CHOICES, fleet_choices
from edgeq.agent.own_profile import store_own_profile
from edgeq.agent.status import Document, describe
from edgeq.card import PRECISIONS
from edgeq.errors import EdgeqError, InputError
from edgeq.fleet.actions import Calls, Choices, Ladder, Progress, Stored
from edgeq.policy.decide import decide
from edgeq.policy.profile import STRATEGIES
from edgeq.policy.profile_file import bundled_profiles
from edgeq.spec import SOURCE_SPEC, Spec
from edgeq.store.arrival import Given
from edgeq.store.checksummed import write_checksummed
from edgeq.store.disk import write_using_reserve
from edgeq.store.quota import used_bytes
from edgeq.store.records import Release
from edgeq.units import one_of


class RemoteActions:
    def __init__(self, agent: Agent, jobs: JobQueue, refresh: Callable[[], None]) -> None:
        self._agent, self._store, self._jobs, self._refresh = agent, agent.store, jobs, refresh

    def stored(self, name: str) -> Stored:
        if not self._store.folder(name).is_dir():
            return Stored()
        entry = self._store.entry(name)
        live = self._store.release(name, entry.live) if entry.live else None
        active = live.card(entry.active.rung) if live and entry.active else None
        return Stored(
            entry.live,
            live.sha256 if live else None,
            entry.previous,
            entry.staged,
            len(self._store.release(name, entry.staged).variants) if entry.staged else 0,
            entry.rolled_back,
            entry.pinned,
            tuple(card.name for card in live.cards) if live else (),
            active.latency_ms if active else None,
        )

    def choices(self) -> Choices:
        chosen = fleet_choices(self._store.root)
        return Choices(chosen.get("profile"), chosen.get("document"), chosen.get("strategy"))

    def calls(self, name: str) -> Calls:
        switcher = self._agent.switcher
        if (live := switcher.live_models.get(name)) is None:
            return Calls()
        healths = switcher.usage.healths(name, [each.sha256 for each in live.release.variants.values()])
        decision = switcher.decisions.get(name)
        return Calls(
            sum(each.calls for each in healths),
            sum(each.errors for each in healths),
            healths[-1].latency_ms if healths else None,
            switcher.usage.rate_hz(name),
            (decision.rate_scale if decision else None) or 1.0,
            live.wrong[0].text if live.wrong else None,
        )

    def probe(self) -> Document:
        self._refresh()
        return self._agent.monitor.snapshot.to_json()

    def diagnostics(self) -> Document:
        with self._agent.lock:
            status = describe(self._store, self._agent.live() | {"daemon": True})
        return status | {
            "job": self._jobs.running,
            "store_bytes": used_bytes(self._store),
            "snapshot": self.probe(),
        }

    def requantize(self, name: str, precision: str | None, progress: Progress) -> Ladder:
        asked = None if precision in (None, "auto") else one_of(*PRECISIONS)(str(precision))
        builder, release = self._agent.builder, self._store.live(name)[1]
        built = [variant.spec for variant in release.variants.values() if variant.spec != SOURCE_SPEC]
        specs = [Spec(asked)] if asked else list(dict.fromkeys([*built, *builder.missing(release)]))
        with self._job(f"requantize {name}", progress) as job, builder.working_on(name, release.id, job):
            failures = builder.build(name, release.id, specs, job)
            builder.measurer.measure(name, release.id, job)
        release = self._store.release(name, release.id)
        if asked and (why := failures.get(asked) or release.why_absent.get(asked)):
            raise EdgeqError(why)
        return self._ladder(name, release, failures)

    def benchmark(self, name: str, progress: Progress) -> Ladder:
        builder, release = self._agent.builder, self._store.live(name)[1]
        with self._job(f"benchmark {name}", progress) as job, builder.working_on(name, release.id, job):
            builder.measurer.measure(name, release.id, job, again=True)
        return self._ladder(name, self._store.release(name, release.id), {})

    def pin(self, name: str, variant: str) -> None:
        self._agent.switcher.pin(name, variant)
        self._refresh()

    def unpin(self, name: str) -> None:
        self._agent.switcher.pin(name, None)
        self._refresh()

    def set_profile(self, profile: str, document: str | None = None) -> None:
        if document is None:
            self._choose({"profile": one_of(*bundled_profiles())(profile)})
        else:
            write_using_reserve(
                self._store.root, lambda: store_own_profile(self._store.root, profile, document)
            )
            self._choose({"profile": profile, "document": document})

    def set_strategy(self, strategy: str) -> None:
        self._choose(fleet_choices(self._store.root) | {"strategy": one_of(*STRATEGIES)(strategy)})

    def remove(self, name: str) -> None:
        self._store.remove(name)
        self._agent.report(event("removal", name, "Removed by the fleet's operator."))
        self._refresh()

    def cancel(self) -> None:
        self._jobs.cancel()

    def stage(self, name: str, given: Given, is_wanted: Callable[[], bool]) -> Ladder:
        builder = self._agent.builder
        with self._job(f"stage {name}", lambda stage: None, is_wanted) as job:
            release_id, _ = builder.stage(name, given, job, promote=False)
            failures = builder.complete(name, release_id, job)
        return self._ladder(name, self._store.release(name, release_id), failures)

    def discard(self, name: str) -> None:
        with self._store.locked():
            entry = self._store.entry(name) if self._store.folder(name).is_dir() else None
            if entry and entry.staged and not entry.promote:  # one to promote is the device owner's
                self._agent.builder.discard(name, entry.staged)

    def activate(self, name: str, release: str) -> None:
        if release not in self._store.entry(name).releases:
            raise InputError(f"'{name}' has no release {release}. Deploy it first.")
        self._agent.go_live(name, release)
        self._refresh()

    def roll_back(self, name: str) -> None:
        with self._agent.lock:
            self._agent.switcher.roll_back(name)
        self._refresh()

    def _choose(self, choices: dict[str, str]) -> None:
        with self._agent.lock:
            with self._store.locked():
                path = self._store.root / FLEET_CHOICES
                write_using_reserve(self._store.root, lambda: write_checksummed(path, choices))
            self._agent.monitor.obey_fleet()
        self._refresh()

    @contextmanager
    def _job(
        self, label: str, progress: Progress, is_wanted: Callable[[], bool] = lambda: True
    ) -> Iterator[JobRunner]:
        try:
            with self._jobs.turn(label, progress) as turn:
                job = replace(turn, should_cancel=lambda: turn.should_cancel() or not is_wanted())
                job.wait_while(self._agent.monitor.obstacle)
                yield job
        except OSError as error:
            raise EdgeqError(f"The store cannot be used ({error.strerror}). Check its disk.") from error
        finally:
            self._refresh()

    def _ladder(self, name: str, release: Release, failures: dict[str, str]) -> Ladder:
        monitor = self._agent.monitor
        if not release.cards:
            raise EdgeqError(f"'{name}' has no verified variant. Deploy it again.")
        chosen = decide(release.cards, monitor.conditions, monitor.profile_of(name)).card
        return Ladder(release.id, release.sha256, release.cards, release.why_absent | failures, chosen)
