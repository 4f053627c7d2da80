"""Files for devices. Their chunks are retained on the broker, so a model is uploaded once for the
whole fleet, and a device that returns next week finds it with no operator online."""

from __future__ import annotations

import shutil
from base64 import b64encode
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from edgeq.files import replacing, sha256_of, temporary_beside
from edgeq.fleet.actions import Document
from edgeq.fleet.operator.session import WINDOW_MESSAGES, BrokerSession, Message
from edgeq.fleet.orders import Blob
from edgeq.fleet.wire import CHUNK_BYTES, WINDOW_CHUNKS, chunk_count, chunk_topic, dig, encode


def blob_of(source: Path, suffix: str) -> Blob:
    return Blob(sha256_of(source), source.stat().st_size, suffix)


def keep_copy(folder: Path, source: Path, suffix: str) -> Blob:
    """The rollout reads its own copy, so the user's file may change or go."""
    folder.parent.mkdir(0o700, exist_ok=True)
    folder.mkdir(0o700, exist_ok=True)
    copy = temporary_beside(folder / "copy")
    with replacing(copy, 0o600) as file, source.open("rb") as original:
        shutil.copyfileobj(original, file)
    blob = blob_of(copy, suffix)
    copy.replace(folder / blob.file_name)
    return blob


class Uploads:
    def __init__(self, session: BrokerSession, folder: Path) -> None:
        self._session, self._folder = session, folder
        self._spare_folder = folder.with_suffix(".spare")  # for a rollback; not on the broker
        self._offered: dict[str, Blob] = {}
        self._published: dict[Blob, int] = {}  # on which connection
        session.handlers["blob"] = self._on_request

    def publish(self, blobs: Iterable[Blob]) -> list[Path]:
        """Once for each connection, as a restarted broker may have lost it. Returns the missing files."""
        missing = []
        for blob in blobs:
            if self._published.get(blob) != self._session.connections:
                path = self._folder / blob.file_name
                with suppress(FileNotFoundError):
                    (self._spare_folder / blob.file_name).replace(path)
                if not path.is_file() or sha256_of(path) != blob.sha256:
                    missing.append(path)
                    continue
                self._offered[blob.sha256], self._published[blob] = blob, self._session.connections
                self._upload(blob)
        return missing

    def clear_all_but(self, wanted: Collection[Blob], spare: Collection[Blob]) -> None:
        """Spare files leave the broker, and stay on this machine."""
        wanted_names, spare_names = ({blob.file_name for blob in blobs} for blobs in (wanted, spare))
        for path in list(self._folder.glob("*")):
            if path.name not in wanted_names:
                self._offered.pop(path.stem, None)
                self._session.deliver(
                    Message(chunk_topic(self._session.fleet, path.stem, index), b"", True)
                    for index in range(chunk_count(path.stat().st_size))
                    if path.suffix  # a copy that was cut short never reached the broker
                )
                self._spare_folder.mkdir(0o700, exist_ok=True)
                path.replace(self._spare_folder / path.name)
        for path in list(self._spare_folder.glob("*")):
            if path.name not in wanted_names | spare_names:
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
            return encode(
                {"sha256": blob.sha256, "index": index, "data": b64encode(file.read(CHUNK_BYTES)).decode()}
            )

    def _on_request(self, device: str, request: Document) -> None:
        """For a device whose broker retains no chunks, or whose ACL hides them."""
        blob = self._offered.get(dig(request, str, "sha256") or "")
        if blob is None or self._session.link.in_flight > WINDOW_MESSAGES:  # it will ask again
            return
        for index in (dig(request, list, "want") or [])[:WINDOW_CHUNKS]:
            if type(index) is int and 0 <= index < chunk_count(blob.bytes):
                with suppress(OSError):
                    self._session.link.publish(self._session.topic(device, "blob"), self._chunk(blob, index))
