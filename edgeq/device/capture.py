"""The files that a probe read, as an archive that unpacks to a folder for --sysroot."""

from __future__ import annotations

import io
import re
import tarfile
from pathlib import Path

from edgeq.device.probe import Probe
from edgeq.device.snapshot import Snapshot
from edgeq.files import replacing

FORMAT_FILE, FORMAT_VERSION = "edgeq-capture-version", 1
IDENTIFYING_LINE = re.compile(r"^.*(serial|uuid|uniq|address\b(?! sizes)).*\n?", re.IGNORECASE | re.MULTILINE)
HARDWARE_ADDRESS = re.compile(r"([0-9a-f]{2}[:_-]){5}[0-9a-f]{2}", re.IGNORECASE)
GROUPS = "sys/fs/cgroup"


def capture(sysroot: Path | None, archive: Path) -> Snapshot:
    snapshot, files = read_with_files(sysroot)
    write_archive(files, archive)
    return snapshot


def read_with_files(sysroot: Path | None) -> tuple[Snapshot, dict[str, str | None]]:
    probe = Probe(sysroot)
    probe.root.seen = {}
    snapshot = probe.read()
    return snapshot, _anonymous(dict(probe.root.seen)) | {FORMAT_FILE: f"{FORMAT_VERSION}\n"}


def write_archive(files: dict[str, str | None], archive: Path) -> None:
    with replacing(archive) as file, tarfile.open("", "w:gz", file) as tar:
        for path, content in sorted(files.items()):
            entry, data = tarfile.TarInfo(path), (content or "").encode()
            entry.size = len(data)
            if content is None:
                entry.type, entry.mode = tarfile.DIRTYPE, 0o755
            tar.addfile(entry, io.BytesIO(data))


def _anonymous(files: dict[str, str | None]) -> dict[str, str | None]:
    """Drop serial numbers and Bluetooth addresses, and rename the groups that name a user or container."""
    membership = files.get("proc/self/cgroup") or ""
    groups = [line.split(":", 2) for line in membership.splitlines() if line.count(":") >= 2]
    names = dict.fromkeys(part for *_, path in groups for part in path.split("/") if part)
    aliases = {name: f"group{number}" for number, name in enumerate(names)}

    def renamed(path: str) -> str:
        return "/".join(aliases.get(part, part) for part in path.split("/"))

    kept = {
        GROUPS + renamed(path.removeprefix(GROUPS)) if path.startswith(GROUPS) else path: (
            content and IDENTIFYING_LINE.sub("", content)
        )
        for path, content in files.items()
    }
    if groups:
        kept["proc/self/cgroup"] = "".join(
            f"{number}:{kind}:{renamed(path)}\n" for number, kind, path in groups
        )
    return {HARDWARE_ADDRESS.sub("address", path): content for path, content in kept.items()}
