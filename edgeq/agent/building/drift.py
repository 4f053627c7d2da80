"""Judge the variants on inputs that the application kept, and renew those that do worse on them."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from edgeq.agent.building.builder import Builder
from edgeq.agent.building.gathering import Gathering, TooFewInputs
from edgeq.agent.building.kept import JudgeKeptJob, KeptInputs
from edgeq.agent.building.queue import JobRunner
from edgeq.agent.building.renewal import Renewal
from edgeq.agent.consent import consent_for
from edgeq.agent.events import Report, event
from edgeq.agent.monitor import Monitor
from edgeq.card import CLEARLY_WORSE, FLOAT
from edgeq.store import kept_set
from edgeq.store.captured import KeptFile, is_full, places_per_scene
from edgeq.store.records import Release, Variant
from edgeq.store.store import CAPTURED, Store


class Drift:
    def __init__(self, store: Store, monitor: Monitor, builder: Builder, report: Report) -> None:
        self._store, self._monitor, self._builder, self._report = store, monitor, builder, report
        self._renewal = Renewal(store, monitor, builder, report)
        self._gathering = Gathering(store, monitor, builder)
        self._judged: dict[str, tuple[str, set[KeptFile]]] = {}  # the release, and what it was judged on
        self._quiet_at: dict[str, tuple[str, int]] = {}  # the release and the folder's time, when not due

    def is_due(self, name: str, release_id: str) -> bool:
        """Once the application has kept a full set, and then whenever a scene's worth of it is new."""
        try:
            state = release_id, (self._store.folder(name) / CAPTURED).stat().st_mtime_ns
        except OSError:
            return False
        if self._quiet_at.get(name) == state:
            return False
        consent = consent_for(self._monitor.config, name, self._store.release(name, release_id))
        files = self._gathering.files(name)
        judged_release, judged = self._judged.get(name, (None, set()))
        new = set(files) - judged if judged_release == release_id else files
        if consent and is_full(files, consent) and len(new) >= places_per_scene(consent.count):
            return True
        self._quiet_at[name] = state
        return False

    def check(self, name: str, release_id: str, job: JobRunner) -> None:
        """After a power cut at any point, the next check finds the same and starts over."""
        store, gathering, files = self._store, self._gathering, self._gathering.files(name)
        with self._builder.working_on(name, release_id, job), suppress(TooFewInputs):
            kept_set.forget_if_damaged(store, name, release_id)
            release = store.release(name, release_id)
            inputs = gathering.inputs(name, release, files, job)
            if release.found_by and _proves_nothing(release):
                gathering.start_afresh(name, release_id, job)
            elif not release.has_samples:
                gathering.gather(name, release_id, inputs, job)
                message = "The model came with no samples, so the kept inputs now serve as them."
                self._report(event("drift", name, message, qualities={}))
            elif worse := self._judge(name, release_id, inputs, job):
                gathering.gather(name, release_id, inputs, job)
                self._renewal.renew(name, release_id, worse, inputs.count, job)
        self._judged[name] = release_id, set(files)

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


def _proves_nothing(release: Release) -> bool:
    """Its samples could not tell whether any variant is good, as when they show nothing to find."""
    estimates = [card.estimated_quality for card in release.cards if card.variant != FLOAT]
    return not release.has_samples or (bool(estimates) and all(each is None for each in estimates))
