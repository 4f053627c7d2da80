"""Frames of a video file, read by ffmpeg."""

from __future__ import annotations

import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from edgeq.errors import InputError
from edgeq.files import require_file
from edgeq.formats.port import Port
from edgeq.formats.samples import images
from edgeq.formats.samples.stream import Hints, Samples
from edgeq.notes import note

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".avi", ".webm", ".h264", ".mjpeg", ".mpg", ".ts")
MOST_FRAMES, MOST_A_SECOND, LONGEST_SIDE = 300, 10, 1280
JPEG_START = b"\xff\xd8\xff"


def _run(program: str, path: Path, *options: str) -> bytes:
    # A playlist in a video's clothing must not make ffmpeg fetch anything.
    command = [program, "-v", "error", "-protocol_whitelist", "file", "-i", f"file:{path}", *options]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    return b"" if done.returncode else done.stdout


def frames_of(path: Path, most: int = MOST_FRAMES) -> list[bytes]:
    require_file(path)
    if not (shutil.which("ffmpeg") and shutil.which("ffprobe")):
        raise InputError(f"{path}: a video needs ffmpeg. Install it, or pass a folder of its frames.")
    try:
        seconds = float(_run("ffprobe", path, "-show_entries", "format=duration", "-of", "csv=p=0"))
    except ValueError:  # a raw stream does not tell its length
        seconds = MOST_FRAMES
    rate = min(MOST_FRAMES / max(seconds, 1), MOST_A_SECOND)
    filters = f"fps={rate:.6f},scale='min({LONGEST_SIDE},iw)':-2"
    stream = _run("ffmpeg", path, "-vf", filters, "-frames:v", str(most), "-q:v", "2", "-f", "mjpeg", "-")
    frames = [JPEG_START + frame for frame in stream.split(JPEG_START)[1:]]
    if not frames:
        raise InputError(f"{path}: is damaged or is no video. Check that it plays.")
    return frames


def samples_from_video(path: Path, ports: Sequence[Port], hints: Hints) -> Samples:
    frames = frames_of(path)
    samples = images.samples_from_pictures(path, frames, ports, hints)
    taken = note("frames", "Took {count} frames of {file}, evenly spaced.", count=len(frames), file=path.name)
    return replace(samples, notes=(taken, *samples.notes), in_sequence=True)
