"""What a TFLite file says about itself: how an image is normalised, and how its boxes are encoded."""

from __future__ import annotations

import struct
from typing import Any

import flatbuffers
from flatbuffers import flexbuffers

from edgeq.formats.tflite.graph import Model
from edgeq.formats.tflite.schema import vtable_offset

# Slots in tflite-support's metadata_schema.fbs.
SUBGRAPH_METADATA, INPUT_TENSOR_METADATA, PROCESS_UNITS = 3, 2, 4
OPTIONS_TYPE, OPTIONS, NORMALIZATION_OPTIONS = 0, 1, 1
MEAN, STD = 0, 1
MAX_ITEMS = 16
DETECTION_POSTPROCESS = "TFLite_Detection_PostProcess"
BOX_OPTIONS = ("num_classes", "y_scale", "x_scale", "h_scale", "w_scale")

_NUMBERS = flatbuffers.number_types


def _positions(table: Any, slot: int) -> range:
    offset = table.Offset(vtable_offset(slot))
    start = table.Vector(offset) if offset else 0
    return range(start, start + 4 * min(table.VectorLen(offset), MAX_ITEMS), 4) if offset else range(0)


def _tables(table: Any, slot: int) -> list[Any]:
    return [flatbuffers.Table(table.Bytes, table.Indirect(at)) for at in _positions(table, slot)]


def _floats(table: Any, slot: int) -> list[float]:
    return [table.Get(_NUMBERS.Float32Flags, at) for at in _positions(table, slot)]


def normalisation(model: Model) -> tuple[list[float], list[float]] | None:
    """The first input's mean and standard deviation, on the 0..255 scale."""
    content = dict(model.metadata).get("TFLITE_METADATA", b"")
    try:
        root = flatbuffers.Table(content, struct.unpack_from("<I", content)[0])
        tensor = _tables(_tables(root, SUBGRAPH_METADATA)[0], INPUT_TENSOR_METADATA)[0]
        for unit in _tables(tensor, PROCESS_UNITS):
            if unit.GetSlot(vtable_offset(OPTIONS_TYPE), 0, _NUMBERS.Uint8Flags) == NORMALIZATION_OPTIONS:
                at = unit.Indirect(unit.Pos + unit.Offset(vtable_offset(OPTIONS)))
                mean, std = (_floats(flatbuffers.Table(content, at), slot) for slot in (MEAN, STD))
                return (mean, std) if mean and std and all(std) else None
    except (struct.error, IndexError, TypeError):
        pass  # metadata is advice, and it is copied to the output whatever it holds
    return None


def box_options(model: Model) -> dict[str, str]:
    """Those of its post-processing operator, as metadata entries."""
    for operator in model.main.operators:
        if operator.custom_code == DETECTION_POSTPROCESS and operator.custom_options:
            try:
                options = flexbuffers.GetRoot(operator.custom_options).AsMap
                return {key: str(options[key].AsFloat) for key in BOX_OPTIONS}
            except (struct.error, LookupError, TypeError, ValueError):
                pass  # the runtime refuses such a model, and says why
    return {}
