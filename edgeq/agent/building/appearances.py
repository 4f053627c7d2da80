"""Summarising a model's samples for applications that run as another user, to whom the samples are closed."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from edgeq.agent.building.queue import Chore, JobRunner
from edgeq.store.appearances import appearance_job, checked_on, read_appearances, save_appearances
from edgeq.store.records import Release
from edgeq.store.store import Store


def summaries_due(store: Store, name: str, release: Release) -> Iterator[Chore]:
    folder = store.release_folder(name, release.id)

    def summarise(samples: str, job: JobRunner) -> None:
        summaries = job.run(appearance_job(folder, release, samples))
        with store.locked():
            save_appearances(folder, samples, summaries)

    wanted = {path for variant in release.variants for path in checked_on(release, variant)}
    for samples in sorted(wanted - set(read_appearances(folder))):
        if (folder / samples).exists():
            yield Chore("summary of samples", name, partial(summarise, samples), release.id)
