"""Files for devices. Their chunks are retained on the broker, so a model is uploaded once for the
whole fleet, and a device that returns next week finds it with no operator online."""

from __future__ import annotations

import shutil
from base64 import b64encode
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from edgeq.files import replacing, sha256_of, temporary_beside
from edgeq.fleet.operator.session import WINDOW_MESSAGES, BrokerSession, Message
from edgeq.fleet.orders import Blob
from edgeq.fleet.wire import CHUNK_BYTES, WINDOW_CHUNKS, Chunk, chunk_count, chunk_topic, encode, given_fields


def blob_of(source: Path, suffix: str) -> Blob:
    return Blob(sha256_of(source), source.stat().st_size, suffix)


class Uploads:
    def __init__(self, session: BrokerSession, folder: Path) -> None:
        self.missing: dict[Blob, Path] = {}  # that devices need, and this machine no longer has
        self._session, self._folder = session, folder
        for path in list(folder.with_suffix(".spare").glob("*")):  # where 0.2.0 kept the release before
            with suppress(FileNotFoundError):
                path.replace(folder / path.name)
        self._offered: dict[str, Blob] = {}
        self._published: dict[Blob, int] = {}  # on which connection
        session.handlers["blob"] = self._on_request

    def keep_copy(self, source: Path, suffix: str) -> Blob:
        """The rollout reads its own copy, so the user's file may change or go."""
        self._folder.parent.mkdir(0o700, exist_ok=True)
        self._folder.mkdir(0o700, exist_ok=True)
        copy = temporary_beside(self._folder / "copy")
        with replacing(copy, 0o600) as file, source.open("rb") as original:
            shutil.copyfileobj(original, file)
        blob = blob_of(copy, suffix)
        copy.replace(self._folder / blob.file_name)
        return blob

    def publish(self, blobs: Iterable[Blob]) -> None:
        """Once for each connection, as a restarted broker may have lost it."""
        for blob in blobs:
            if self._published.get(blob) != self._session.connections:
                path = self._folder / blob.file_name
                if not path.is_file() or sha256_of(path) != blob.sha256:
                    self.missing[blob] = path
                    continue
                self._offered[blob.sha256], self._published[blob] = blob, self._session.connections
                self._upload(blob)

    def clear_all_but(self, wanted: Collection[Blob]) -> None:
        wanted_names = {blob.file_name for blob in wanted}
        for path in list(self._folder.glob("*")):
            if path.name not in wanted_names:
                self._offered.pop(path.stem, None)
                self._session.deliver(
                    Message(chunk_topic(self._session.fleet, path.stem, index), b"", True)
                    for index in range(chunk_count(path.stat().st_size))
                    if path.suffix  # a copy that was cut short never reached the broker
                )
                path.unlink()

    def _upload(self, blob: Blob) -> None:
        self._session.deliver(
            Message(
                chunk_topic(self._session.fleet, blob.sha256, index), self._chunk(blob, index), retain=True
            )
            for index in range(chunk_count(blob.bytes))
        )

    def _chunk(self, blob: Blob, index: int) -> bytes:
        with (self._folder / blob.file_name).open("rb") as file:
            file.seek(index * CHUNK_BYTES)
            return encode(given_fields(Chunk(blob.sha256, index, b64encode(file.read(CHUNK_BYTES)).decode())))

    def _on_request(self, device: str, request: Chunk) -> None:
        """For a device whose broker retains no chunks, or whose ACL hides them."""
        blob = self._offered.get(request.sha256)
        if blob is None or self._session.link.in_flight > WINDOW_MESSAGES:  # it will ask again
            return
        for index in (request.want or ())[:WINDOW_CHUNKS]:
            if 0 <= index < chunk_count(blob.bytes):
                with suppress(OSError):
                    self._session.link.publish(self._session.topic(device, "blob"), self._chunk(blob, index))
