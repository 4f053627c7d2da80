"""Turn a folder of samples into the one file that a transfer carries. It runs in a child process."""

from __future__ import annotations

import zipfile
from pathlib import Path

import numpy as np

from edgeq.errors import InputError
from edgeq.formats.datasets import splits
from edgeq.formats.samples import Samples
from edgeq.formats.samples.stored_annotations import annotation_arrays
from edgeq.notes import Note
from edgeq.quantizer.backends import open_model
from edgeq.quantizer.inputs import checked_samples
from edgeq.quantizer.jobs import PackJob
from edgeq.runtime.job import Emit


def pack(job: PackJob, emit: Emit) -> tuple[Note, ...]:
    asked = job.request
    model = open_model(Path(asked.model))
    samples, ports = checked_samples(str(splits(Path(asked.data or ""))[0]), model, asked), model.inputs
    with zipfile.ZipFile(job.output, "w", zipfile.ZIP_DEFLATED) as archive:
        for position, port in enumerate(ports):
            _write_rows(archive, "x" if len(ports) == 1 else port.name, samples, position, str(asked.data))
        labels = [] if samples.labels is None else [("y", samples.labels)]
        for name, values in (*labels, *annotation_arrays(samples)):
            with archive.open(f"{name}.npy", "w", force_zip64=name == "masks") as member:
                np.save(member, values)
    return samples.notes


def _write_rows(archive: zipfile.ZipFile, name: str, samples: Samples, position: int, origin: str) -> None:
    first = samples.inputs(0)[position]
    header = {"descr": first.dtype.str, "fortran_order": False, "shape": (len(samples), *first.shape)}
    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
        np.lib.format.write_array_header_1_0(member, header)
        for inputs in samples:
            if inputs[position].shape != first.shape:
                raise InputError(f"{origin}: its samples differ in size. Give them one size to deploy them.")
            member.write(inputs[position].tobytes())
