"""The request that a release stands for."""

from __future__ import annotations

from edgeq.quantizer.request import Request
from edgeq.store.records import Release
from edgeq.store.store import Store


def stored_request(store: Store, name: str, release: Release, memory_bytes: int | None) -> Request:
    folder, options = store.release_folder(name, release.id), release.options
    store.cache.mkdir(exist_ok=True)

    def in_folder(path: str | None) -> str | None:
        return str(folder / path) if path else None

    return Request(
        str(folder / release.source_file),
        in_folder(release.samples),
        in_folder(options.eval),
        metric=in_folder(options.metric),
        also={key: str(folder / path) for key, path in options.also.items()},
        kept=in_folder(release.kept),
        memory_bytes=memory_bytes,
        cache_dir=str(store.cache),
        **options.given(),
    )
