"""Turning the inputs that a program kept into a release's samples, and a found model's first ladder."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from edgeq.agent.building.builder import Builder
from edgeq.agent.building.kept import GatherJob, KeptInputs
from edgeq.agent.building.queue import Cancelled, JobRunner
from edgeq.agent.building.requests import stored_request
from edgeq.agent.consent import consent_for
from edgeq.agent.monitor import Monitor
from edgeq.agent.waiting import NONE_KEPT
from edgeq.errors import EdgeqError, InputError
from edgeq.store import kept_set
from edgeq.store.appearances import save_appearances
from edgeq.store.captured import (
    FEWEST_TO_BUILD,
    KeptFile,
    are_enough,
    kept_files,
    places_per_scene,
    set_consent,
)
from edgeq.store.consent import USUAL_COUNT
from edgeq.store.quota import make_room
from edgeq.store.records import GATHERING, TOO_FEW_INPUTS, Release, StoredOptions
from edgeq.store.store import CAPTURED, Store


class TooFewInputs(InputError):
    pass


class Gathering:
    def __init__(self, store: Store, monitor: Monitor, builder: Builder) -> None:
        self._store, self._monitor, self._builder = store, monitor, builder
        self._tried: dict[str, set[KeptFile]] = {}  # the files that were too few

    def files(self, name: str) -> list[KeptFile]:
        return kept_files(self._store.folder(name) / CAPTURED)

    def inputs(self, name: str, release: Release, files: list[KeptFile], job: JobRunner) -> KeptInputs:
        consent = consent_for(self._monitor.config, name, release)
        return KeptInputs(
            stored_request(self._store, name, release, job.limits.memory_bytes),
            tuple(file.path for file in files),
            consent.count if consent else USUAL_COUNT,
            consent.most_bytes if consent else None,
        )

    def gather(self, name: str, release_id: str, inputs: KeptInputs, job: JobRunner) -> bool:
        """Adds the files to the release's kept inputs, and tells whether they changed.

        Call it while `working_on` the release.
        """
        store = self._store
        with store.scratch() as scratch:
            gathered = job.run(GatherJob(inputs, file := scratch / "kept.npz"))
            if gathered.summaries is None:
                raise TooFewInputs(
                    f"{gathered.rows} of the kept inputs differ and fit the model, "
                    f"and a build needs {FEWEST_TO_BUILD}. Run the program for longer, on varied inputs."
                )
            make_room(store, file.stat().st_size, self._monitor.config.store_quota_bytes)
            with store.locked():
                before = store.release(name, release_id)
                kept_set.adopt(store, name, release_id, file)
                release = store.release(name, release_id)
                save_appearances(
                    store.release_folder(name, release_id), str(release.kept), gathered.summaries
                )
                if not release.samples:
                    store.save_release(name, replace(release, can_scale=gathered.can_scale))
        return release.kept_sha256 != before.kept_sha256

    def is_due(self, name: str, release: Release) -> bool:
        """Of a release that `is_gathering`."""
        if release.has_samples:
            return True
        consent, files = consent_for(self._monitor.config, name, release), self.files(name)
        if not consent or not files or not are_enough(files, consent):
            return False
        new = set(files) - self._tried.get(name, set())
        return len(new) >= min(len(files), places_per_scene(consent.count))

    def build_first_ladder(
        self, name: str, release_id: str, job: JobRunner, precisions: Sequence[str] = (), *, afresh: bool
    ) -> dict[str, str]:
        """Returns what failed. Unless `afresh`, a build that was interrupted goes on with its own samples."""
        try:
            with self._builder.working_on(name, release_id, job):
                kept_set.forget_if_damaged(self._store, name, release_id)
                if afresh or not self._store.release(name, release_id).has_samples:
                    self.start_afresh(name, release_id, job)
            failures = self._builder.complete(name, release_id, job, precisions)
        except Cancelled:
            raise
        except EdgeqError as error:
            what = TOO_FEW_INPUTS if isinstance(error, TooFewInputs) else GATHERING
            self._builder.record_failures(name, release_id, {})  # so that the record's time is this try's
            self._builder.record_failures(name, release_id, {what: str(error)})
            raise
        with self._store.locked():
            release = replace(self._store.release(name, release_id), is_gathering=False)
            self._store.save_release(name, release)
            # The first set is copied by now, and later inputs are kept at the usual pace.
            set_consent(self._store, name, consent_for(self._monitor.config, name, release))
        return failures

    def start_afresh(self, name: str, release_id: str, job: JobRunner) -> None:
        """Gathers, and has every variant built again if that brought anything new."""
        store, profile, files = self._store, self._monitor.profile, self.files(name)
        release = store.release(name, release_id)
        if not release.has_samples and not (store.folder(name) / CAPTURED).exists():
            raise TooFewInputs(NONE_KEPT)
        inputs = self.inputs(name, release, files, job)
        try:
            is_new = self.gather(name, release_id, inputs, job)
        except TooFewInputs:
            self._tried[name] = set(files)
            raise
        if not is_new:
            return
        options = StoredOptions.stating(
            min_quality=profile.min_quality,
            target_quality=profile.target_quality,
            effort=profile.build_effort,
        )
        with store.locked():
            release = store.release(name, release_id)
            due = {key: replace(each, is_provisional=True) for key, each in release.variants.items()}
            store.save_release(name, replace(release, options=options, variants=due, refused={}, failed={}))
