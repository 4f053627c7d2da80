"""The folder in which a release's files arrive, before the store takes its copy."""

from __future__ import annotations

import shutil
from collections.abc import Iterable
from pathlib import Path

from edgeq.errors import EdgeqError
from edgeq.files import sha256_of
from edgeq.fleet.device.download import size_of
from edgeq.fleet.orders import Blob, DesiredRelease
from edgeq.store.arrival import Given
from edgeq.units import format_bytes

SPARE_DISK_BYTES = 16_000_000


class Transfers:
    def __init__(self, folder: Path, limit_bytes: int) -> None:
        self._folder, self._limit_bytes = folder, limit_bytes

    def path(self, blob: Blob) -> Path:
        return self._folder / blob.file_name

    def files(self, release: DesiredRelease) -> Given:
        data, evaluation = (self.path(blob) if blob else None for blob in (release.data, release.eval))
        also = {name: self.path(blob) for name, blob in release.also.items()}
        return Given(self.path(release.model), data, evaluation, also=also, options=release.options)

    def missing(self, release: DesiredRelease) -> list[Blob]:
        return [blob for blob in release.blobs if size_of(self.path(blob)) < blob.bytes]

    def verify(self, release: DesiredRelease) -> bool:
        """Whether its files are whole. A damaged one is deleted, so that it is fetched again."""
        for blob in release.blobs:
            if sha256_of(self.path(blob)) != blob.sha256:
                self.path(blob).unlink()
                return False
        return True

    def make_room(self, release: DesiredRelease, desired: Iterable[DesiredRelease]) -> None:
        """Deletes the files of releases that are no longer desired, and raises if this one cannot fit."""
        total = sum(blob.bytes for blob in release.blobs)
        if total > self._limit_bytes:
            limit = format_bytes(self._limit_bytes)
            raise EdgeqError(
                f"{format_bytes(total)} is over this device's limit of {limit}. Raise 'max_transfer'."
            )
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        wanted = {blob.file_name for each in desired for blob in each.blobs}
        for path in self._folder.iterdir():
            if path.name not in wanted:
                path.unlink()
        # The transfer, the store's copy of it, and a ladder of about the model's size.
        fetched = sum(size_of(self.path(blob)) for blob in release.blobs)
        needed = 2 * total + release.model.bytes + SPARE_DISK_BYTES - fetched
        if needed > (free := shutil.disk_usage(self._folder).free):
            raise EdgeqError(
                f"It needs {format_bytes(needed)} of disk and {format_bytes(free)} is free. Make room."
            )

    def clear(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
