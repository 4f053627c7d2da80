"""Open a request's model and samples, and set samples aside for verifying."""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.errors import InputError
from edgeq.formats.samples import Hints, Samples, made_up_samples, open_samples
from edgeq.formats.tflite.graph import Graph, Model, Tensor
from edgeq.formats.tflite.metadata import normalisation
from edgeq.formats.tflite.reader import read_model
from edgeq.quantizer.request import Request
from edgeq.quantizer.tflite.graph.operators import RESHAPES
from edgeq.units import format_shape

VERIFICATION_SHARE = 0.25
MOST_SET_ASIDE = 1000
MADE_UP_SAMPLES = 16  # each for calibrating and for verifying
MAX_ACTIVATION_VALUES = 500_000_000


@dataclass(frozen=True, eq=False)
class Inputs:
    path: Path
    model: Model
    calibration: Samples
    verification: Samples
    notes: tuple[str, ...]


def _table_rows(model: Model, tensor: Tensor) -> int | None:
    """The size of the table that an integer input indexes."""
    indices = {tensor}
    for operator in model.main.operators:
        if indices.isdisjoint(operator.operands):
            continue
        if operator.kind in ("GATHER", "EMBEDDING_LOOKUP") and len(operator.operands) == 2:
            table = operator.operands[operator.kind == "EMBEDDING_LOOKUP"]
            if table not in indices and table.shape:
                return table.shape[operator.options.get("Axis", 0) % len(table.shape)] or None
        elif operator.kind in (*RESHAPES, "CAST"):
            indices.update(operator.outputs[:1])
    return None


def hints_for(model: Model, request: Request) -> Hints:
    graph = model.main
    classes = graph.outputs[0].size
    listed = (content.decode("utf-8-sig", "replace").splitlines() for _, content in model.packed_files)
    names = next((tuple(lines) for lines in listed if len(lines) == classes), ())
    limits = {n: rows for n, tensor in enumerate(graph.inputs) if (rows := _table_rows(model, tensor))}
    if request.image_mean is None and request.image_std is None:
        return Hints(normalisation(model), class_names=names, classes=max(classes, 2), index_limits=limits)
    given = (request.image_mean or [0.0], request.image_std or [1.0])
    return Hints(given, "--image-mean and --image-std", names, max(classes, 2), limits)


def open_model(path: Path) -> Model:
    model = read_model(path)
    graph, made = model.main, {*model.main.inputs}
    for operator in graph.operators:
        unmade = [t for t in operator.operands if t not in made and t in graph.producers]
        if (
            unmade
            or not made.isdisjoint(operator.outputs)
            or any(t.data is not None for t in operator.outputs)
        ):
            raise InputError(f"{path}: its operators are out of order or overlap. Export the model again.")
        made.update(operator.outputs)
    if not graph.inputs or not graph.outputs:
        raise InputError(f"{path}: has no inputs or no outputs, so it cannot be verified. Export it again.")
    if any(tensor not in made and tensor.data is None and not tensor.is_variable for tensor in graph.outputs):
        raise InputError(f"{path}: no operator makes one of its outputs. Export the model again.")
    # The reader keeps such bytes as surrogates, and the runtime's Python side fails on them.
    if any(re.search("[\udc80-\udcff]", tensor.name) for tensor in graph.tensors):
        raise InputError(f"{path}: a tensor's name is not UTF-8. Copy or export the model again.")
    for tensor in (*graph.inputs, *graph.outputs):
        if tensor.port().dtype.kind not in "fiub":
            raise InputError(
                f"{path}: port '{tensor.name}' is of type {tensor.type}, which cannot be verified. "
                "Export the model with numeric inputs and outputs."
            )
    if max(tensor.size for tensor in graph.tensors if tensor.data is None) > MAX_ACTIVATION_VALUES:
        raise InputError(
            f"{path}: a tensor is over the limit of {MAX_ACTIVATION_VALUES:,} values. Shrink the input."
        )
    return model


def _fingerprint(inputs: list[NDArray[Any]]) -> int:
    """Two checksums, as a cryptographic hash would take a tenth of a fast build."""
    crc, total = 0, 0
    for values in inputs:
        raw = np.ascontiguousarray(values + 0).reshape(-1).view(np.uint8)  # adding 0 makes -0.0 into 0.0
        crc = zlib.crc32(raw.data, crc)
        total += int(raw[: raw.size // 8 * 8].view(np.uint64).sum())
    return total << 32 | crc


def screened(samples: Samples, path: str, hints: Hints) -> Samples:
    """Load every sample, which checks it, and drop repeats, since a copy verifies nothing."""
    firsts: dict[int, int] = {}
    for index, inputs in zip(samples.indices.tolist(), samples, strict=True):
        for position, rows in hints.index_limits.items():
            if inputs[position].min() < 0 or inputs[position].max() >= rows:
                raise InputError(
                    f"{path}, sample {index}: an index is outside 0..{rows - 1}. Fix that sample."
                )
        firsts.setdefault(_fingerprint(inputs), index)
    if len(firsts) == len(samples):
        return samples
    if len(firsts) == 1:
        raise InputError(f"{path}: all {len(samples)} samples are the same. Record real, varied inputs.")
    note = f"{len(samples) - len(firsts)} sample(s) of {Path(path).name} repeat others, and are left out."
    return replace(samples, indices=np.array(list(firsts.values())), notes=(*samples.notes, note))


def port_change(model: Model, live: Model) -> str | None:
    """How a model differs from the one that it would replace, as an application sees it."""

    def described(graph: Graph) -> str:
        sides = (
            (f"{format_shape(t.shape)} {t.type}" for t in ports) for ports in (graph.inputs, graph.outputs)
        )
        return " to ".join(map(", ".join, sides))

    new, old = described(model.main), described(live.main)
    return None if new == old else f"This model maps {new}, but the live one maps {old}."


def checked_samples(path: str, model: Model, request: Request) -> Samples:
    hints = hints_for(model, request)
    samples = open_samples(path, model.input_ports(), hints)
    return screened(samples, path, hints).shuffled()


def _without(calibration: Samples, verification: Samples, path: str) -> Samples:
    verifying = set(map(_fingerprint, verification))
    kept = calibration.indices[[_fingerprint(inputs) not in verifying for inputs in calibration]]
    if not len(kept):
        raise InputError(f"{path}: holds all of --data's samples, so it cannot verify. Leave --eval out.")
    shared = len(calibration) - len(kept)
    note = f"{shared} sample(s) of --data are also in --eval, and are left out of calibration."
    return replace(calibration, indices=kept, notes=(*calibration.notes, *[note] * bool(shared)))


def split_samples(
    request: Request, made_up: Samples, read: Callable[[str], Samples]
) -> tuple[Samples, Samples]:
    """Samples to calibrate and search on, and others to verify on. Made-up ones fill in for absent ones."""
    data, other = request.data, request.eval
    samples = read(data) if data else made_up.first(MADE_UP_SAMPLES)
    if other and data:
        verification = read(other)
        return _without(samples, verification, other), verification
    if not data:
        return samples, read(other) if other else made_up.after(MADE_UP_SAMPLES)
    if len(samples) < 2:
        raise InputError(f"{data}: one sample cannot both calibrate and verify. Give a few dozen.")
    aside = min(max(round(len(samples) * VERIFICATION_SHARE), 1), MOST_SET_ASIDE)
    return samples.after(aside), replace(samples.first(aside), set_aside=True)


def open_inputs(request: Request) -> Inputs:
    path = Path(request.model)
    model = open_model(path)
    made_up = made_up_samples(model.input_ports(), 2 * MADE_UP_SAMPLES, hints_for(model, request))
    calibration, verification = split_samples(
        request, made_up, lambda data: checked_samples(data, model, request)
    )
    notes = tuple(dict.fromkeys((*calibration.notes, *verification.notes)))
    return Inputs(path, model, calibration, verification, notes)
