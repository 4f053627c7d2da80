"""Turn samples of any kind into the files that a transfer carries. It runs in a child process."""

from __future__ import annotations

import math
import zipfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.errors import InputError
from edgeq.formats.datasets import splits
from edgeq.formats.port import Port
from edgeq.formats.samples import Hints, Samples
from edgeq.formats.samples.fitting import channel_axis
from edgeq.formats.samples.stored_annotations import annotation_arrays
from edgeq.formats.samples.stored_pictures import picture_arrays
from edgeq.formats.samples.stream import NOT_LOOKED_AT
from edgeq.kernels.likeness import thumbnail
from edgeq.notes import Note, note
from edgeq.quantizer.backends import open_model
from edgeq.quantizer.inputs import checked_samples, hints_for, split
from edgeq.quantizer.jobs import PackJob
from edgeq.runtime.job import Emit

FEWEST_PICTURES = 32  # that are kept however alike they are, so that a quality can be proven
NOTABLE_DIFFERENCE = 0.05  # between two thumbnails: the root mean square, as a share of white
THINNED = "Sending {kept} of the {count} pictures. The others look like these."


def pack(job: PackJob, emit: Emit) -> tuple[Note, ...]:
    asked = job.request
    model = open_model(Path(asked.model))
    train, validation = splits(Path(asked.data or ""))
    samples = checked_samples(str(train), model, asked)
    notes, apart = samples.notes, None
    if validation:
        apart = checked_samples(str(validation), model, asked)
        notes = tuple(dict.fromkeys((*notes, *apart.notes)))
    elif samples.in_sequence and len(samples) > 1:
        # Once packed they no longer show as a sequence, and neighbouring frames cannot verify each other.
        samples, apart = split(samples, model)
    parts = [samples] if apart is None else [samples, apart]
    kept = parts if model.has_state(samples) else list(map(_varied, parts))
    outputs = (job.output, job.validation_output)
    for part, arrays, pictures in zip(kept, outputs, job.picture_outputs, strict=False):
        write_samples(arrays, part, model.inputs, str(asked.data))
        if len(model.inputs) == 1:
            _write_pictures(pictures, part, model.inputs[0], hints_for(model, asked))
        if pictures.exists() and pictures.stat().st_size >= arrays.stat().st_size:
            pictures.unlink()
    count, sent = sum(map(len, parts)), sum(map(len, kept))
    return (*notes, note("thinned", THINNED, kept=sent, count=count)) if sent < count else notes


def _varied(samples: Samples) -> Samples:
    """Without the pictures that add nothing to their scene. A label or a weight always adds something."""
    if not samples.pixels or samples.label(0) is not None or samples.all_weights is not None:
        return samples
    is_kept = samples.scenes == NOT_LOOKED_AT
    for scene in np.unique(samples.scenes[~is_kept]):
        positions = np.flatnonzero(samples.scenes == scene)
        pictures = map(samples.pixels, samples.indices[positions])
        looks = np.stack([thumbnail(picture).ravel() / 255 for picture in pictures])
        fewest = math.ceil(FEWEST_PICTURES * len(positions) / len(samples))
        is_kept[positions[_most_unlike(looks, fewest)]] = True
    return samples.where(is_kept)


def _most_unlike(looks: NDArray[Any], fewest: int) -> list[int]:
    """Each is the farthest from those before it, until none that is left differs notably."""
    chosen: list[int] = []
    gaps = np.full(len(looks), np.inf)
    while len(chosen) < min(fewest, len(looks)) or gaps.max() > NOTABLE_DIFFERENCE:
        chosen.append(farthest := int(gaps.argmax()))
        gaps = np.minimum(gaps, np.sqrt(np.square(looks - looks[farthest]).mean(axis=1)))
        gaps[farthest] = -1
    return chosen


def _write_pictures(path: Path, samples: Samples, port: Port, hints: Hints) -> None:
    """Only for samples that were made from picture files. A video's frames have been lossy all along."""
    from edgeq.formats.samples.images import prepared  # Pillow is slow to import

    if not (pixels := samples.pixels) or not any(each.kind == "preparation" for each in samples.notes):
        return
    first = samples.inputs(0)[0]
    ramp = np.arange(256).reshape(16, 16, 1).repeat(pixels(samples.indices[0]).shape[-1], axis=-1)
    levels = prepared(ramp, replace(port, shape=(1, *ramp.shape), free_axes=()), hints).reshape(256, -1)
    order = -1 if hints.channels == "bgr" and ramp.shape[-1] == 3 else 1
    pictures = (pixels(index)[..., ::order] for index in samples.indices)
    arrays = picture_arrays(pictures, levels, first.shape, channel_axis(port) or -1, samples.in_sequence)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        _write_with_labels(archive, samples, arrays.items())


def write_samples(path: Path, samples: Samples, ports: tuple[Port, ...], origin: str) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for position, port in enumerate(ports):
            _write_rows(archive, "x" if len(ports) == 1 else port.name, samples, position, origin)
        _write_with_labels(archive, samples)


def _write_with_labels(
    archive: zipfile.ZipFile, samples: Samples, arrays: Iterable[tuple[str, NDArray[Any]]] = ()
) -> None:
    labels = [] if samples.labels is None else [("y", samples.labels)]
    weights = [] if samples.all_weights is None else [("weights", samples.all_weights[samples.indices])]
    for name, values in (*arrays, *labels, *weights, *annotation_arrays(samples)):
        with archive.open(f"{name}.npy", "w", force_zip64=name in ("masks", "pictures")) as member:
            np.save(member, values)


def _write_rows(archive: zipfile.ZipFile, name: str, samples: Samples, position: int, origin: str) -> None:
    first = samples.inputs(0)[position]
    header = {"descr": first.dtype.str, "fortran_order": False, "shape": (len(samples), *first.shape)}
    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
        np.lib.format.write_array_header_1_0(member, header)
        for inputs in samples:
            if inputs[position].shape != first.shape:
                raise InputError(f"{origin}: its samples differ in size. Give them one size to deploy them.")
            member.write(inputs[position].tobytes())
