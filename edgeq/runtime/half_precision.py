"""Half-precision arithmetic: XNNPACK computes in float16 where the model allows it and the CPU can."""

from __future__ import annotations

from dataclasses import replace

from edgeq.errors import InputError
from edgeq.formats.tflite.reader import parse_model
from edgeq.formats.tflite.writer import serialise
from edgeq.runtime.interpreter import ModelRefused

METADATA = {"reduced_precision_support": b"fp16accfp16"}


def allowing_half_precision(model: bytes) -> bytes:
    """A copy in memory, so that one stored file serves both rungs."""
    try:
        parsed = parse_model(model, "the model")
        metadata = dict(parsed.metadata) | METADATA
        return serialise(replace(parsed, metadata=tuple(metadata.items()), packed_files=()))
    except InputError as error:
        raise ModelRefused(str(error)) from None
