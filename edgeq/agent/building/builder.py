"""Bring a model into the store and build its ladder. The CLI and the daemon both work through this."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

from edgeq.agent.building.first_build import INT8, LEAST_EFFORT, FirstBuild
from edgeq.agent.building.measuring import Measurer
from edgeq.agent.building.queue import Cancelled, JobRunner
from edgeq.agent.building.requests import stored_request
from edgeq.agent.events import Report, event
from edgeq.agent.monitor import Monitor
from edgeq.card import FLOAT, Card
from edgeq.errors import EdgeqError, InputError
from edgeq.files import sha256_of, sync_directory, write_atomically
from edgeq.notes import Note, warning
from edgeq.options.groups import BuildOptions
from edgeq.policy.building import wanted_precisions
from edgeq.quality.target import just_misses
from edgeq.quantizer.jobs import BuildJob, Built, CheckJob, Refused
from edgeq.runtime.backends import runtime_stamp
from edgeq.spec import RAISED_INT8, SCALED_INT8, SOURCE_SPEC, STRICT_INT8, Spec
from edgeq.store import intake, kept_set
from edgeq.store.arrival import Given, identify
from edgeq.store.checks import read_checks
from edgeq.store.integrity import Integrity
from edgeq.store.locks import Busy, holding
from edgeq.store.quota import OverQuota, make_room
from edgeq.store.records import EVICTED, Release, Variant
from edgeq.store.removal import Removed, noticing_removal
from edgeq.store.store import Store
from edgeq.store.sweep import sweep

MEASURING = "measuring"  # stands for a variant's name among the failures


class Builder:
    def __init__(self, store: Store, monitor: Monitor, report: Report) -> None:
        self.measurer = Measurer(store, monitor, report)
        self._store, self._monitor, self._report = store, monitor, report
        self._integrity = Integrity(store)

    def stage(
        self, name: str, given: Given, job: JobRunner, promote: bool, first: FirstBuild | None = None
    ) -> tuple[str, list[Note]]:
        """The release's id, and what was assumed about the samples. Bad input leaves the store as it was.

        With `first`, a new release arrives with its float rung and a first int8, if that passes.
        """
        store, profile = self._store, self._monitor.profile
        notes: list[Note] = []
        store.folder(name)  # refuses a bad name
        defaults = {
            "min_quality": profile.min_quality,
            "target_quality": profile.target_quality,
            "effort": profile.build_effort,
        }
        given = replace(given, options=BuildOptions.stating(**defaults | given.options.given(BuildOptions)))
        arrival = identify(given)
        holder = intake.holder_of(store, arrival.release.id, name)
        live = store.linked_file(name)
        if holder is None or (live and holder != name):
            check = CheckJob(given.request(), store.folder(name) / live if live else None)
            checked = first.build(check, store.cache, job) if first and holder is None else None
            checked = checked or _unpausing(job).run(check)
            notes, change = list(checked.notes), checked.port_change
            arrival = replace(arrival, release=replace(arrival.release, can_scale=checked.can_scale))
            # From afar nobody can change the application to match.
            if change and not promote:
                raise InputError(f"{change} Deploy it under another name, or remove '{name}' first.")
            if change:
                text = "{change} An application that uses '{name}' must change too."
                notes.append(warning("port_change", text, change=change, name=name))
        store.create()
        sweep(store)
        if name in store.names():
            intake.mend(store, name, arrival)
            for finding in self._integrity.repair(name):
                self._report(event("damage", name, finding))
        if holder != name:  # the float rung is a second copy of the model
            make_room(
                store, arrival.bytes + given.model.stat().st_size, self._monitor.config.store_quota_bytes
            )
        intake.stage(store, name, arrival, promote)
        with store.locked():
            release = store.release(name, arrival.release.id)
            again = replace(release, evicted=())
            if read_checks(store, name, release.id).wrong:
                again = again.with_old_builds_due()
            if again != release:
                store.save_release(name, again)
        if first and first.built:
            with self.working_on(name, release.id, job):
                self._keep_first(name, release, first.built)
        return release.id, notes

    def _keep_first(self, name: str, release: Release, built: Built) -> None:
        assert isinstance(built.source_card, Card)
        with self._store.scratch() as scratch:
            self.keep(name, release, Built(SOURCE_SPEC, scratch / FLOAT, built.source_card))
            intake.copy_durably(built.path, file := scratch / built.path.name)
            self.keep(name, release, replace(built, path=file), release.options.effort != LEAST_EFFORT)

    def missing(self, release: Release, asked: Sequence[str] = ()) -> list[Spec]:
        """What is wanted and is neither built on the present samples nor refused, in the order to build."""
        monitor = self._monitor
        precisions = asked or wanted_precisions(
            monitor.snapshot, monitor.conditions, monitor.profile, release.has_samples
        )
        wanted = [SOURCE_SPEC, *map(Spec, precisions)]
        if release.has_samples and any(backend.int8_only for backend in self.measurer.accelerators(release)):
            wanted.append(STRICT_INT8)
        for smaller in release.options.also:
            wanted += [
                Spec(each, source=smaller) for each in (FLOAT, "int8" if release.has_samples else "dynamic")
            ]
        if release.can_scale and not asked:
            wanted.append(SCALED_INT8)
        if not asked and self._int8_just_misses(release):
            wanted.append(RAISED_INT8)
        wanted += [variant.spec for variant in release.variants.values()]
        done = {key for key, each in release.variants.items() if release.is_current(each)}
        done.update(release.refusals(runtime_stamp()) if release.refused else (), release.evicted)
        return [spec for spec in dict.fromkeys(wanted) if spec.name not in done]

    def _int8_just_misses(self, release: Release) -> bool:
        profile, int8 = self._monitor.profile, release.variants.get(INT8.name)
        if int8 is None or int8.is_provisional or profile.prefer == "quality":
            return False
        # The search aims at the release's own target, so a lower one would give a rung that misses too.
        aims_high_enough = release.options.target_quality >= profile.target_quality
        return aims_high_enough and just_misses(int8.cards[0].judged, profile.target_quality)

    def complete(
        self, name: str, release_id: str, job: JobRunner, asked: Sequence[str] = ()
    ) -> dict[str, str]:
        """Build what is missing and measure it. Returns what failed, with why; a refusal is no failure."""
        with self.working_on(name, release_id, job):
            if self._store.release(name, release_id).has_replaced_samples:
                kept_set.restore_samples(self._store, name, release_id)
                self.measurer.rejudge(name, release_id, job, everything=True)  # a spoilt rung is left at once
            kept_set.forget_if_damaged(self._store, name, release_id)
            first = self.missing(self._store.release(name, release_id), asked)
            failures = self.build(name, release_id, first, job)
            # What those cards show may call for another rung.
            further = self.missing(self._store.release(name, release_id), asked)
            failures |= self.build(name, release_id, [spec for spec in further if spec not in first], job)
            try:
                self.measurer.rejudge(name, release_id, job)
                self.measurer.measure(name, release_id, job)
            except Cancelled:
                raise
            except EdgeqError as error:
                failures[MEASURING] = str(error)
            self.record_failures(name, release_id, failures)
        return failures

    def verify_source(self, name: str, release_id: str, job: JobRunner) -> None:
        """Only the float rung, which is all that a hot or empty device can afford."""
        if FLOAT not in self._store.release(name, release_id).variants:
            with self.working_on(name, release_id, job):
                self.build(name, release_id, [SOURCE_SPEC], _unpausing(job))

    @contextmanager
    def working_on(self, name: str, release_id: str, job: JobRunner) -> Iterator[None]:
        """Keeps the CLI and the daemon from building the same thing at once."""
        folder = self._store.release_folder(name, release_id)
        with noticing_removal(self._store, name), ExitStack() as stack:

            def taken() -> str | None:
                try:
                    stack.enter_context(holding(folder))
                except Busy:
                    return "another edgeq is building this model"
                return None

            job.wait_while(taken)
            held = folder.stat()
            try:
                yield
            except (EdgeqError, OSError) as error:
                if not isinstance(error, InputError) and not os.path.samestat(held, folder.stat()):
                    raise Removed(name) from None  # and added again since
                raise

    def build(self, name: str, release_id: str, specs: Sequence[Spec], job: JobRunner) -> dict[str, str]:
        """Call it while `working_on` the release."""
        failures: dict[str, str] = {}
        remaining = list(specs)
        release = self._store.release(name, release_id)
        if remaining:
            self.require_whole_inputs(name, release)
        while remaining:
            try:
                self._run(name, release, remaining, job)
            except Cancelled:
                raise
            except EdgeqError as error:
                if SOURCE_SPEC in remaining and isinstance(error, InputError):
                    self.discard(name, release_id)
                if SOURCE_SPEC in remaining or not self._store.release_folder(name, release_id).exists():
                    raise
                # One variant that kills the job must not keep the later ones from being built.
                if remaining:
                    key = remaining.pop(0).name
                    failures[key] = str(error)
                    self._report(event("failure", name, f"Building {key} failed: {error}", variant=key))
        if specs:
            sweep(self._store)
        return failures

    def require_whole_inputs(self, name: str, release: Release) -> None:
        folder = self._store.release_folder(name, release.id)
        if not self._integrity.is_whole(folder / release.source_file, release.sha256):
            self._integrity.repair(name)
        if not intake.has_whole_inputs(folder, release):
            raise EdgeqError(f"The stored source or samples of '{name}' are damaged. Add or deploy it again.")

    def _run(self, name: str, release: Release, remaining: list[Spec], job: JobRunner) -> None:
        """Takes each spec out of `remaining` as soon as it is stored or refused."""

        def on_event(update: object) -> None:
            job.on_event(update)
            if isinstance(update, Built):
                self.keep(name, release, update)
            elif isinstance(update, Refused) and update.spec == SOURCE_SPEC:
                raise InputError(update.reason)
            elif isinstance(update, Refused):
                self._refuse(name, release.id, update.spec.name, update.reason)
            else:
                return
            remaining.remove(update.spec)

        with self._store.scratch() as scratch:
            job.run(
                BuildJob(
                    stored_request(self._store, name, release, job.limits.memory_bytes),
                    tuple(remaining),
                    scratch,
                ),
                on_event,
            )

    def keep(self, name: str, built_from: Release, built: Built, is_provisional: bool = False) -> None:
        store, folder = self._store, self._store.release_folder(name, built_from.id)
        key, file, card = built.spec.name, built.path, built.card
        assert isinstance(card, Card)
        if key == FLOAT:
            intake.copy_durably(folder / built_from.source_file, file)
        else:
            try:
                make_room(store, file.stat().st_size, self._monitor.config.store_quota_bytes)
            except OverQuota:
                with store.locked():
                    store.save_release(name, store.release(name, built_from.id).evicting(key))
                self._report(event("refusal", name, f"No {key} variant: {EVICTED}", variant=key))
                return
        sha256 = sha256_of(file)
        # The hash in the name keeps a rebuild from overwriting the file that an application has open.
        variant = Variant(
            f"{key}-{sha256[:8]}{built_from.suffix}",
            sha256,
            (card,),
            built_from.samples,
            spec=built.spec,
            is_provisional=is_provisional,
        )
        with store.locked():
            release = store.release(name, built_from.id)
            os.replace(file, folder / variant.file)
            sync_directory(folder)
            if built.recipe:
                write_atomically((folder / variant.file).with_suffix(".yaml"), built.recipe.encode())
            refused = {each: why for each, why in release.refused.items() if each != key}
            release = replace(release, evicted=tuple(each for each in release.evicted if each != key))
            store.save_release(
                name, replace(release, variants=release.variants | {key: variant}, refused=refused)
            )
        message = f"Built {key}, at an estimated quality of {card.deciding_text} ({card.evidence_text})."
        self._report(event("build", name, message, variant=key))

    def _refuse(self, name: str, release_id: str, key: str, reason: str) -> None:
        with self._store.locked():
            release, runtime = self._store.release(name, release_id), runtime_stamp()
            refused = release.refusals(runtime) | {key: reason}
            self._store.save_release(name, replace(release, refused=refused, refused_by=runtime))
        self._report(event("refusal", name, f"No {key} variant: {reason}", variant=key))

    def record_failures(self, name: str, release_id: str, failures: dict[str, str]) -> None:
        """So that `status` can show them. On a full disk, the caller's report must do."""
        with suppress(EdgeqError), self._store.locked():
            release = self._store.release(name, release_id)
            if release.failed != failures:
                self._store.save_release(name, replace(release, failed=failures))

    def discard(self, name: str, release_id: str) -> None:
        """A staged model that will not go live leaves no trace."""
        with self._store.locked():
            entry = self._store.entry(name)
            if entry.releases == [release_id] and not entry.live:
                self._store.remove(name)
            elif entry.staged == release_id:
                self._store.save_entry(name, replace(entry, staged=None, promote=False))
                sweep(self._store)


def _unpausing(job: JobRunner) -> JobRunner:
    return replace(job, should_pause=lambda: False)
