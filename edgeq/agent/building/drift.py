"""When real inputs drift from what was calibrated, judge the rungs on them and calibrate again."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from edgeq.agent.building.builder import Builder
from edgeq.agent.building.queue import JobRunner
from edgeq.agent.building.requests import stored_request
from edgeq.agent.events import Report, event
from edgeq.card import Card
from edgeq.files import sync_directory
from edgeq.quantizer.jobs import CompareJob
from edgeq.quantizer.request import Request
from edgeq.runtime.job import Job
from edgeq.store.arrival import samples_sha256
from edgeq.store.captured import INPUT_PATTERN
from edgeq.store.records import Release, Variant
from edgeq.store.store import CAPTURED, Store

QUALITY_FIELDS = (
    "quality",
    "quality_low",
    "quality_high",
    "quality_basis",
    "samples",
    "divergence",
    "metric",
)


@dataclass(frozen=True)
class DriftJob(Job[str | None]):
    """Says how the kept inputs differ from the calibration, if they do, and writes them as one .npz."""

    handler = "edgeq.agent.building.drift_job:gather"

    request: Request
    files: tuple[Path, ...]
    output: Path


class Drift:
    def __init__(self, store: Store, builder: Builder, report: Report) -> None:
        self._store, self._builder, self._report = store, builder, report
        self._judged: dict[str, set[tuple[str, int]]] = {}
        self._folder_changed_ns: dict[str, int] = {}

    def _inputs(self, name: str) -> set[tuple[str, int]]:
        with suppress(OSError):
            files = (self._store.folder(name) / CAPTURED).glob(INPUT_PATTERN)
            return {(file.name, file.stat().st_mtime_ns) for file in files}
        return set()

    def is_due(self, name: str, kept_count: int) -> bool:
        """Once the application has kept a full set, and then whenever half of it is new."""
        try:
            changed_ns = (self._store.folder(name) / CAPTURED).stat().st_mtime_ns
        except OSError:
            return False
        if self._folder_changed_ns.get(name) == changed_ns:
            return False
        inputs = self._inputs(name)
        due = len(inputs) >= kept_count and len(inputs - self._judged.get(name, set())) >= kept_count / 2
        self._folder_changed_ns[name] = 0 if due else changed_ns
        return due

    def check(self, name: str, release_id: str, job: JobRunner) -> None:
        """Leaves every variant out of date, so the ordinary build follows, and resumes after a cut."""
        store, folder = self._store, self._store.release_folder(name, release_id)
        inputs = self._inputs(name)
        with self._builder.working_on(name, release_id, job), store.scratch() as scratch:
            release, seen = store.release(name, release_id), scratch / "seen.npz"
            request = stored_request(store, name, release, job.limits.memory_bytes)
            files = tuple(store.folder(name) / CAPTURED / file for file, _ in sorted(inputs))
            if change := job.run(DriftJob(request, files, seen)):
                others = tuple(folder / variant.file for variant in release.variants.values())
                cards = job.run(CompareJob(replace(request, data=str(seen), eval=None), others)).cards[1:]
                judged = dict(zip(release.variants, cast(list[Card], cards), strict=True))
                self._adopt(name, release, seen, judged)
                qualities = {key: card.quality for key, card in judged.items()}
                listing = ", ".join(f"{key} {quality:.3f}" for key, quality in qualities.items())
                message = f"Real inputs have drifted: {change}. Quality on them is {listing}. Requantizing."
                self._report(event("drift", name, message, qualities=qualities))
        self._judged[name] = inputs

    def _adopt(self, name: str, before: Release, seen: Path, judged: dict[str, Card]) -> None:
        store, sha256 = self._store, samples_sha256(seen)
        samples = f"samples/seen-{sha256[:8]}.npz"
        with store.locked():
            release, target = store.release(name, before.id), store.release_folder(name, before.id) / samples
            os.replace(seen, target)
            sync_directory(target.parent)
            variants = {key: _rejudged(variant, judged[key]) for key, variant in release.variants.items()}
            # The samples that were given to verify on are of the world before the drift too.
            options = {key: value for key, value in release.options.items() if key != "eval"}
            store.save_release(
                name,
                replace(
                    release,
                    options=options,
                    samples=samples,
                    samples_sha256=sha256,
                    variants=variants,
                    refused={},
                ),
            )


def _rejudged(variant: Variant, judged: Card) -> Variant:
    quality = {field: getattr(judged, field) for field in QUALITY_FIELDS}
    return replace(
        variant, cards=tuple(replace(card, **quality) for card in variant.cards), agreement_db=None
    )
