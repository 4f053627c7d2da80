"""Judge the variants on inputs that the application kept, and renew those that do worse on them."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from edgeq.agent.building.builder import Builder
from edgeq.agent.building.kept import GatherJob, JudgeKeptJob, KeptInputs
from edgeq.agent.building.queue import JobRunner
from edgeq.agent.building.renewal import Renewal
from edgeq.agent.building.requests import stored_request
from edgeq.agent.events import Report, event
from edgeq.agent.monitor import Monitor
from edgeq.card import CLEARLY_WORSE, FLOAT
from edgeq.store import kept_set
from edgeq.store.captured import INPUT_PATTERN, places_per_scene
from edgeq.store.quota import make_room
from edgeq.store.records import Variant
from edgeq.store.store import CAPTURED, Store

Files = set[tuple[str, int]]  # names, with their times of change


class Drift:
    def __init__(self, store: Store, monitor: Monitor, builder: Builder, report: Report) -> None:
        self._store, self._monitor, self._builder, self._report = store, monitor, builder, report
        self._renewal = Renewal(store, monitor, builder, report)
        self._judged: dict[str, tuple[str, Files]] = {}  # the release, and what it was judged on
        self._quiet_at: dict[str, tuple[str, int]] = {}  # the release and the folder's time, when not due

    def _files(self, name: str) -> Files:
        with suppress(OSError):
            files = (self._store.folder(name) / CAPTURED).glob(INPUT_PATTERN)
            return {(file.name, file.stat().st_mtime_ns) for file in files}
        return set()

    def is_due(self, name: str, release_id: str) -> bool:
        """Once the application has kept a full set, and then whenever a scene's worth of it is new."""
        try:
            state = release_id, (self._store.folder(name) / CAPTURED).stat().st_mtime_ns
        except OSError:
            return False
        if self._quiet_at.get(name) == state:
            return False
        count, files = self._monitor.config.model(name).keep_inputs, self._files(name)
        judged_release, judged = self._judged.get(name, (None, set()))
        new = files - judged if judged_release == release_id else files
        if len(files) >= count and len(new) >= places_per_scene(count):
            return True
        self._quiet_at[name] = state
        return False

    def check(self, name: str, release_id: str, job: JobRunner) -> None:
        """After a power cut at any point, the next check finds the same and starts over."""
        store, files = self._store, self._files(name)
        with self._builder.working_on(name, release_id, job):
            kept_set.forget_if_damaged(store, name, release_id)
            release = store.release(name, release_id)
            inputs = KeptInputs(
                stored_request(store, name, release, job.limits.memory_bytes),
                tuple(store.folder(name) / CAPTURED / file for file, _ in sorted(files)),
                self._monitor.config.model(name).keep_inputs,
            )
            if not release.has_samples:
                if self._gather(name, release_id, inputs, job):
                    message = "The model came with no samples, so the kept inputs now serve as them."
                    self._report(event("drift", name, message, qualities={}))
            else:
                worse = self._judge(name, release_id, inputs, job)
                if worse and self._gather(name, release_id, inputs, job):
                    self._renewal.renew(name, release_id, worse, job)
        self._judged[name] = release_id, files

    def _judge(self, name: str, release_id: str, inputs: KeptInputs, job: JobRunner) -> dict[str, float]:
        """The variants that do worse, with their figures. Their cards say so at once, for the floor."""
        store, folder = self._store, self._store.release_folder(name, release_id)
        variants = {
            key: each for key, each in store.release(name, release_id).variants.items() if key != FLOAT
        }
        fresh = replace(inputs, request=replace(inputs.request, kept=None))
        found = job.run(JudgeKeptJob(fresh, {key: folder / each.file for key, each in variants.items()}))
        least = {key: min(figures) for key, figures in found.items()}
        worse = {key: figure for key, figure in least.items() if self._is_worse(figure, variants[key])}
        if worse:
            kept_set.record(store, name, release_id, worse)
            listing = ", ".join(f"{key} {figure:.3f}" for key, figure in worse.items())
            message = f"Real inputs have drifted: on the worst kind of scene, quality is {listing}."
            self._report(event("drift", name, message, qualities=least))
        return worse

    def _is_worse(self, figure: float, variant: Variant) -> bool:
        expected = min(variant.cards[0].deciding_quality, self._monitor.profile.target_quality)
        if variant.renewed_to is not None:
            expected = min(expected, variant.renewed_to)
        return figure < expected - CLEARLY_WORSE

    def _gather(self, name: str, release_id: str, inputs: KeptInputs, job: JobRunner) -> bool:
        """Adds the application's files to the release's kept inputs. False if too few of them differ."""
        with self._store.scratch() as scratch:
            if not job.run(GatherJob(inputs, gathered := scratch / "kept.npz")):
                return False
            make_room(self._store, gathered.stat().st_size, self._monitor.config.store_quota_bytes)
            kept_set.adopt(self._store, name, release_id, gathered)
        return True
