"""Real inputs in one .npz. Rows of one size that belong together, as a batch or a sequence, are a run."""

from __future__ import annotations

import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from edgeq.errors import InputError
from edgeq.formats.arrays import StoredArray
from edgeq.formats.port import Port
from edgeq.formats.samples.stream import Inputs, Samples

RUNS = "runs_v1"  # the count of rows in each run. The arrays are named RUN/PORT
IN_SEQUENCE = "in_sequence_v1"

Run = list[Inputs]


def write_runs(path: Path, runs: Iterable[Run], ports: Sequence[Port], in_sequence: bool) -> None:
    lengths = []
    with zipfile.ZipFile(path, "w") as archive:

        def add(name: str, values: object) -> None:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, np.asarray(values))

        for number, run in enumerate(runs):
            lengths.append(len(run))
            for port, rows in zip(ports, zip(*run, strict=True), strict=True):
                add(f"{number}/{port.name}", np.stack(rows))
        add(RUNS, lengths)
        add(IN_SEQUENCE, in_sequence)


def run_lengths(arrays: dict[str, StoredArray]) -> list[int]:
    return [int(length) for length in arrays[RUNS].whole()]


def samples_from_runs(path: Path, arrays: dict[str, StoredArray], ports: Sequence[Port]) -> Samples:
    if missing := [port.name for port in ports if f"0/{port.name}" not in arrays]:
        raise InputError(f"{path}: has no array for input '{missing[0]}'. It was kept for another model.")
    places = [(run, row) for run, length in enumerate(run_lengths(arrays)) for row in range(length)]

    def load(index: int) -> Inputs:
        run, row = places[index]
        return [arrays[f"{run}/{port.name}"].row(row) for port in ports]

    return Samples(load, np.arange(len(places)), in_sequence=bool(arrays[IN_SEQUENCE].whole()))
