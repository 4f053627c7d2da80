"""What the fleet may ask of this device. See `edgeq.fleet.actions` for each call's contract."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from edgeq.agent.agent import Agent
from edgeq.agent.building.queue import JobQueue, JobRunner
from edgeq.agent.events import event
from edgeq.agent.monitor import FLEET_CHOICES, fleet_choices
from edgeq.agent.status import Document, describe
from edgeq.card import PRECISIONS
from edgeq.documents import one_of
from edgeq.errors import EdgeqError, InputError
from edgeq.fleet.actions import Progress
from edgeq.policy.decide import decide
from edgeq.policy.profile import STRATEGIES
from edgeq.policy.profile_file import bundled_profiles
from edgeq.spec import SOURCE_SPEC, Spec
from edgeq.store.arrival import Given
from edgeq.store.checksummed import write_checksummed
from edgeq.store.quota import used_bytes
from edgeq.store.records import Release


class RemoteActions:
    def __init__(self, agent: Agent, jobs: JobQueue, refresh: Callable[[], None]) -> None:
        self._agent, self._store, self._jobs, self._refresh = agent, agent.store, jobs, refresh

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

    def requantize(self, name: str, precision: str | None, progress: Progress) -> Document:
        asked = None if precision in (None, "auto") else one_of(*PRECISIONS)(str(precision))
        builder, release = self._agent.builder, self._store.live(name)[1]
        built = [variant.spec for variant in release.variants.values() if variant.spec != SOURCE_SPEC]
        specs = [Spec(asked)] if asked else list(dict.fromkeys([*built, *builder.missing(release)]))
        with self._job(f"requantize {name}", progress) as job, builder.working_on(name, release.id, job):
            failures = builder.build(name, release.id, specs, job)
            builder.measurer.measure(name, release.id, job)
        release = self._store.release(name, release.id)
        if asked and (why := failures.get(asked) or release.refused.get(asked)):
            raise EdgeqError(why)
        return self._ladder(name, release, failures)

    def benchmark(self, name: str, progress: Progress) -> Document:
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

    def set_profile(self, profile: str) -> None:
        self._choose({"profile": one_of(*bundled_profiles())(profile)})

    def set_strategy(self, strategy: str) -> None:
        self._choose(fleet_choices(self._store.root) | {"strategy": one_of(*STRATEGIES)(strategy)})

    def remove(self, name: str) -> None:
        self._store.remove(name)
        self._agent.report(event("removal", name, "Removed by the fleet's operator."))
        self._refresh()

    def cancel(self) -> None:
        self._jobs.cancel()

    def stage(self, name: str, model: Path, data: Path | None, progress: Progress) -> Document:
        builder = self._agent.builder
        with self._job(f"stage {name}", progress) as job:
            release_id, _ = builder.stage(name, Given(model, data), {}, job, promote=False)
            failures = builder.complete(name, release_id, job)
        return self._ladder(name, self._store.release(name, release_id), failures)

    def activate(self, name: str, sha256: str) -> None:
        entry = self._store.entry(name)
        for release_id in filter(None, (entry.staged, entry.live, entry.previous)):
            if self._store.release(name, release_id).sha256 == sha256:
                return self._go_live(name, release_id)
        raise InputError(f"'{name}' has no model with the hash {sha256[:12]}. Deploy it first.")

    def live_sha256(self, name: str) -> str | None:
        live = self._store.entry(name).live if name in self._store.names() else None
        return self._store.release(name, live).sha256 if live else None

    def roll_back(self, name: str) -> None:
        if (previous := self._store.entry(name).previous) is None:
            raise InputError(f"'{name}' has no previous model. Deploy the one that you want.")
        self._go_live(name, previous)

    def _go_live(self, name: str, release_id: str) -> None:
        self._agent.go_live(name, release_id)
        self._refresh()

    def _choose(self, choices: dict[str, str]) -> None:
        with self._agent.lock:
            with self._store.locked():
                write_checksummed(self._store.root / FLEET_CHOICES, choices)
            self._agent.monitor.obey_fleet()
        self._refresh()

    @contextmanager
    def _job(self, label: str, progress: Progress) -> Iterator[JobRunner]:
        try:
            with self._jobs.turn(label, progress) as job:
                job.wait_while(self._agent.monitor.obstacle)
                yield job
        except OSError as error:
            raise EdgeqError(f"The store cannot be used ({error.strerror}). Check its disk.") from error
        finally:
            self._refresh()

    def _ladder(self, name: str, release: Release, failures: dict[str, str]) -> Document:
        monitor = self._agent.monitor
        if not release.cards:
            raise EdgeqError(f"'{name}' has no verified variant. Deploy it again.")
        return {
            "sha256": release.sha256,
            "variants": [card.to_json() for card in release.cards],
            "refused": release.refused | failures,
            "chosen": decide(release.cards, monitor.conditions, monitor.profile_of(name)).card.to_json(),
        }
