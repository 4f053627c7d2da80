"""One file for a bug report, with nothing personal in it: sensor files, versions and the demo's cards."""

from __future__ import annotations

import json
import os
import platform
import re
import subprocess
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from importlib import metadata
from pathlib import Path

import edgeq
from edgeq.device.capture import read_with_files, write_archive
from edgeq.device.snapshot import Snapshot
from edgeq.errors import EdgeqError
from edgeq.files import write_atomically

REPORT_VERSION = 1
REPORT_FILE = "report.json"
PACKAGES = ("numpy", "flatbuffers", "tflite", "pillow", "psutil", "paho-mqtt")
DEMO_TIME_LIMIT_S = 3600
# The folders of a path may name a person. Its last part names the file that failed.
FOLDERS = re.compile(r"(?<![\w.])/(?:[^/'\"():;,\n]+/)+")


@dataclass(frozen=True)
class BoardReport:
    versions: dict[str, str | None]
    snapshot: Snapshot
    capture: dict[str, str | None]  # the files that gave the snapshot; None is a bare name
    self_test: dict[str, bool]  # whether each kernel form gives the right numbers
    cards: list[dict[str, object]]
    errors: dict[str, str]  # by the step that failed


def make_report(
    sysroot: Path | None, runtime: str | None, self_test: dict[str, bool], runtime_error: str | None
) -> BoardReport:
    """A step that fails is recorded, because a board on which it fails most needs its report."""
    snapshot, files = read_with_files(sysroot)
    report = BoardReport(_versions() | {"runtime": runtime}, snapshot, files, self_test, [], {})
    errors = {"runtime": _without_folders(runtime_error)} if runtime_error else {}
    try:
        return replace(report, cards=_demo_cards(sysroot), errors=errors)
    except EdgeqError as error:
        return replace(report, errors=errors | {"demo": _without_folders(str(error))})


def write_report(report: BoardReport, path: Path) -> None:
    """As JSON if the name says so, and otherwise as a capture's archive with the rest in report.json."""
    document: dict[str, object] = {"version": REPORT_VERSION} | asdict(report)
    if path.suffix.lower() == ".json":
        write_atomically(path, json.dumps(document, indent=1).encode() + b"\n")
    else:
        del document["capture"]
        write_archive(report.capture | {REPORT_FILE: json.dumps(document, indent=1) + "\n"}, path)


def _versions() -> dict[str, str | None]:
    versions: dict[str, str | None] = {
        "edgeq": edgeq.__version__,
        "python": platform.python_version(),
        "machine": f"{platform.machine()}, {64 if sys.maxsize > 2**32 else 32}-bit",
        "kernel": re.split(r"[^\d.]", platform.release())[0],  # what follows may be its builder's name
        "libc": " ".join(platform.libc_ver()).strip() or None,
    }
    with suppress(OSError):
        release = platform.freedesktop_os_release()
        versions["system"] = f"{release['ID']} {release.get('VERSION_ID', '')}".strip()
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def _demo_cards(sysroot: Path | None) -> list[dict[str, object]]:
    """From the command, as a user would run it. It has its own store, and reads no configuration."""
    command = [sys.executable, "-m", "edgeq", "demo", "--json"]
    command += ["--sysroot", os.path.abspath(sysroot)] if sysroot else []
    beside_package = Path(edgeq.__file__).parents[1]  # so that no file of the user's shadows a module
    try:
        done = subprocess.run(
            command, capture_output=True, errors="replace", cwd=beside_package, timeout=DEMO_TIME_LIMIT_S
        )
    except subprocess.TimeoutExpired:
        raise EdgeqError(f"It did not end in {DEMO_TIME_LIMIT_S} s.") from None
    if done.returncode:
        raise EdgeqError(done.stderr.strip().rpartition("\n")[2] or f"It ended with code {done.returncode}.")
    cards: list[dict[str, object]] = json.loads(done.stdout)["variants"]
    return cards


def _without_folders(text: str) -> str:
    home = os.path.expanduser("~")
    return FOLDERS.sub(".../", text.replace(home, "/home/user") if len(home) > 1 else text)
