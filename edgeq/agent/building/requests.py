"""The request that a release stands for."""

from __future__ import annotations

from typing import Any

from edgeq.quantizer.request import Request
from edgeq.store.arrival import Given
from edgeq.store.records import Release
from edgeq.store.store import Store


def request_for(given: Given, options: dict[str, Any]) -> Request:
    """Before its files are stored."""
    samples, evaluation = (str(path) if path else None for path in (given.samples, given.eval))
    also = {name: str(path) for name, path in given.also.items()}
    return Request(str(given.model), samples, evaluation, metric=given.metric, also=also, **options)


def stored_request(store: Store, name: str, release: Release, memory_bytes: int | None) -> Request:
    folder = store.release_folder(name, release.id)
    store.cache.mkdir(exist_ok=True)
    # A later edgeq may have stored options that this one does not have.
    options = {key: value for key, value in release.options.items() if key in Request.__dataclass_fields__}
    options |= {key: str(folder / options[key]) for key in ("eval", "metric") if key in options}
    options["also"] = {key: str(folder / path) for key, path in options.get("also", {}).items()}
    samples = str(folder / release.samples) if release.samples else None
    kept = str(folder / release.kept) if release.kept else None
    source = str(folder / release.source_file)
    return Request(
        source, samples, kept=kept, memory_bytes=memory_bytes, cache_dir=str(store.cache), **options
    )
