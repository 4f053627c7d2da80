"""WAV files as a model's input: mixed to mono, resampled, and cut to its length."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.errors import InputError
from edgeq.files import require_file
from edgeq.formats.port import Port
from edgeq.formats.samples.fitting import fitted
from edgeq.formats.samples.stream import MAX_SAMPLES, Hints, Inputs, Samples
from edgeq.notes import note
from edgeq.units import format_shape

USUAL_RATE = 16_000
OPEN_LENGTH_S = 5  # the longest clip for a model that takes any length
FEWEST_VALUES, MOST_CHUNKS, MARGIN = 128, 1000, 64
PCM, FLOAT, EXTENSIBLE = 1, 3, 0xFFFE


@dataclass(frozen=True)
class Wave:
    path: Path
    rate: int
    channels: int
    width: int  # bytes a value
    is_float: bool
    offset: int
    frames: int

    def read(self, start: int, count: int) -> NDArray[Any]:
        """Mono, from -1 to 1, with silence outside the file."""
        first, last, size = max(start, 0), min(start + count, self.frames), self.channels * self.width
        raw = np.fromfile(self.path, np.uint8, max(last - first, 0) * size, offset=self.offset + first * size)
        if self.is_float:
            values = raw.view(f"<f{self.width}")
        elif self.width == 1:
            values = raw / 128 - 1
        else:  # the top bytes of a 32-bit number
            values = np.pad(raw.reshape(-1, self.width), ((0, 0), (4 - self.width, 0))).view("<i4") / 2**31
        mono = values.reshape(-1, self.channels).mean(1)
        return np.pad(mono, (first - start, count - len(mono) - (first - start)))


def open_wave(path: Path) -> Wave:
    """The standard library's reader takes neither floats nor the header that 24-bit files have."""
    size, form = require_file(path), b""
    with path.open("rb") as file:
        is_wave = file.read(4) == b"RIFF" and file.read(8)[4:] == b"WAVE"
        for _ in range(MOST_CHUNKS if is_wave else 0):
            if len(head := file.read(8)) < 8:
                break
            length, start = int.from_bytes(head[4:], "little"), file.tell()
            if head[:4] == b"fmt ":
                form = file.read(min(length, 40))
            elif head[:4] == b"data" and len(form) >= 16:
                # A recorder that was cut off leaves a length of 0, or the largest.
                return _wave(path, form, start, min(length or size, size - start))
            file.seek(start + length + length % 2)
    raise InputError(f"{path}: is damaged or is no WAV file. Remove or replace it.")


def _wave(path: Path, form: bytes, offset: int, size_bytes: int) -> Wave:
    code, channels, rate, _, _, bits = struct.unpack_from("<HHIIHH", form)
    code = int.from_bytes(form[24:26], "little") if code == EXTENSIBLE else code
    width = (bits + 7) // 8
    if (
        width not in {PCM: (1, 2, 3, 4), FLOAT: (4, 8)}.get(code, ())
        or not channels
        or not 100 <= rate <= 768_000
    ):
        raise InputError(f"{path}: is compressed or damaged. Save it as PCM or float WAV.")
    if size_bytes < channels * width:
        raise InputError(f"{path}: holds no sound. Remove it.")
    return Wave(path, rate, channels, width, code == FLOAT, offset, size_bytes // (channels * width))


def clip_of(wave: Wave, rate: int, start: int, length: int) -> NDArray[Any]:
    """`start` and `length` are counted at the new rate."""
    if rate == wave.rate:
        return wave.read(start, length)
    # Whole periods of both rates, with a margin for the ringing at the ends.
    common = math.gcd(rate, wave.rate)
    new, old = rate // common, wave.rate // common
    first, last = (start - MARGIN) // new, -(-(start + length + MARGIN) // new)
    spectrum = np.fft.rfft(wave.read(first * old, (last - first) * old))
    return (np.fft.irfft(spectrum, (last - first) * new) * new / old)[start - first * new :][:length]


def samples_from_sounds(origin: Path, files: Sequence[Path], ports: Sequence[Port], hints: Hints) -> Samples:
    """A recording is one scene, numbered by its place among the files."""
    port, rate = ports[0], hints.sample_rate or USUAL_RATE
    size, is_open = math.prod(port.shape), bool(port.free_axes)
    if len(ports) != 1 or size != max(port.shape, default=0) or (size < FEWEST_VALUES and not is_open):
        raise InputError(
            f"{origin}: holds sound, but the model takes {format_shape(port.shape, port.free_axes)}, "
            "which is no waveform. "
            "Compute its features as the application does, and pass them as a .npz file."
        )
    waves, clips = [open_wave(file) for file in files], []
    step = OPEN_LENGTH_S * rate if is_open else size
    for number, wave in enumerate(waves):
        length = max(wave.frames * rate // wave.rate, 1)
        starts = range(0, max(length - step // 2, 1), step)  # a short last piece is dropped
        clips += [(number, start, min(step, length - start) if is_open else size) for start in starts]
        if len(clips) > MAX_SAMPLES:
            raise InputError(f"{origin}: is over the limit of {MAX_SAMPLES:,} samples. Pass fewer files.")

    def load(index: int) -> Inputs:
        number, start, length = clips[index]
        values = clip_of(waves[number], rate, start, length)
        if port.dtype.kind == "i" and not port.scale:
            values = np.rint(values.clip(-1, 1) * min(np.iinfo(port.dtype).max, 32767))
        shape = [length if n in port.free_axes[-1:] else side for n, side in enumerate(port.shape)]
        return [fitted(values.reshape(shape), port, str(files[number]))]

    text = "Sounds are mixed to mono from -1 to 1, at {rate} Hz ({origin}), and cut into {count} clip(s)."
    how = "as stated" if hints.sample_rate else "assumed; --sample-rate changes it"
    notes = (note("preparation", text, rate=rate, origin=how, count=len(clips)),)
    recordings = np.array([number for number, _, _ in clips])
    return Samples(
        load, np.arange(len(clips)), notes=notes, in_sequence=len(files) == 1, all_scenes=recordings
    )
