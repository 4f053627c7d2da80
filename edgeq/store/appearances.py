"""What a release's samples look like: a few figures for each. Others may read them, unlike the samples."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from edgeq.errors import EdgeqError
from edgeq.options.groups import SampleOptions
from edgeq.quantizer.request import Request
from edgeq.runtime.job import Job
from edgeq.store.checksummed import read_checksummed, write_checksummed
from edgeq.store.records import Release

FILE = "appearances.json"

Summaries = list[list[list[float]]]  # samples × inputs × the figures of `runtime.appearance`


@dataclass(frozen=True)
class AppearanceJob(Job[Summaries]):
    handler = "edgeq.client.checking.samples:summarise"

    request: Request


def appearance_job(folder: Path, release: Release, samples: str) -> AppearanceJob:
    options = release.options.given(SampleOptions)
    return AppearanceJob(Request(str(folder / release.source_file), str(folder / samples), **options))


def checked_on(release: Release, variant: str) -> list[str]:
    """The samples that a variant was built and judged on, as paths in the release's folder."""
    samples = release.variants[variant].samples or release.kept
    return [path for path in (samples, release.options.eval) if path]


def read_appearances(folder: Path) -> dict[str, Summaries]:
    """By the samples' path."""
    try:
        return read_checksummed(folder / FILE, dict)
    except EdgeqError:
        return {}


def save_appearances(folder: Path, samples: str, figures: Summaries) -> None:
    """Call it with the store locked."""
    kept = {path: each for path, each in read_appearances(folder).items() if (folder / path).exists()}
    write_checksummed(folder / FILE, kept | {samples: figures})
