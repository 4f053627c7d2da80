"""Turn samples of any kind into the files that a transfer carries. It runs in a child process."""

from __future__ import annotations

import zipfile
from pathlib import Path

import numpy as np

from edgeq.errors import InputError
from edgeq.formats.datasets import splits
from edgeq.formats.port import Port
from edgeq.formats.samples import Samples
from edgeq.formats.samples.stored_annotations import annotation_arrays
from edgeq.notes import Note
from edgeq.quantizer.backends import open_model
from edgeq.quantizer.inputs import checked_samples, split
from edgeq.quantizer.jobs import PackJob
from edgeq.runtime.job import Emit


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
    write_samples(job.output, samples, model.inputs, str(asked.data))
    if apart is not None:
        write_samples(job.validation_output, apart, model.inputs, str(asked.data))
    return notes


def write_samples(path: Path, samples: Samples, ports: tuple[Port, ...], origin: str) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for position, port in enumerate(ports):
            _write_rows(archive, "x" if len(ports) == 1 else port.name, samples, position, origin)
        labels = [] if samples.labels is None else [("y", samples.labels)]
        weights = [] if samples.all_weights is None else [("weights", samples.all_weights[samples.indices])]
        for name, values in (*labels, *weights, *annotation_arrays(samples)):
            with archive.open(f"{name}.npy", "w", force_zip64=name == "masks") as member:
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
