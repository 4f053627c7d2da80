"""The zip of label files that may follow a model's flatbuffer."""

from __future__ import annotations

import copy
import io
import mmap
import zipfile
import zlib

from edgeq.errors import InputError
from edgeq.formats.arrays import require_bounded_methods

MAX_PACKED_BYTES = 64_000_000
END_RECORD = b"PK\x05\x06"
END_RECORD_BYTES = 22

PackedFiles = tuple[tuple[zipfile.ZipInfo, bytes], ...]


def _ends_in_zip(content: bytes | mmap.mmap) -> bool:
    """Weights can hold the record's four bytes by chance; a true record also ends the file."""
    at = content.rfind(END_RECORD, max(len(content) - 0x10000 - END_RECORD_BYTES, 0))
    comment_bytes = int.from_bytes(content[at + 20 : at + 22], "little")
    return at >= 0 and at + END_RECORD_BYTES + comment_bytes == len(content)


def read_packed_files(content: bytes | mmap.mmap, origin: str) -> PackedFiles:
    tail = content[-0x40000:]
    if not _ends_in_zip(content):
        # A member's header with no directory after it: the file lost its end.
        if any(b"PK\x03\x04" + bytes([version, 0]) in tail for version in (10, 20)):
            raise InputError(f"{origin}: its packed label files are cut short. Copy the model again.")
        return ()
    try:
        with zipfile.ZipFile(io.BytesIO(content[-2 * MAX_PACKED_BYTES :])) as archive:
            members = archive.infolist()
            require_bounded_methods(members, origin)
            if sum(member.file_size for member in members) > MAX_PACKED_BYTES:
                raise InputError(
                    f"{origin}: its packed files expand past the limit of {MAX_PACKED_BYTES:,} bytes. "
                    "Ship them beside the model."
                )
            return tuple((member, archive.open(member).read(member.file_size + 1)) for member in members)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, OSError):
        raise InputError(f"{origin}: its packed label files are damaged. Copy the model again.") from None


def append_packed_files(model: bytes, files: PackedFiles) -> bytes:
    if not files:
        return model
    stream = io.BytesIO(model)
    stream.seek(0, io.SEEK_END)
    with zipfile.ZipFile(stream, "w") as archive:
        for member, content in files:
            archive.writestr(copy.copy(member), content)
    return stream.getvalue()
