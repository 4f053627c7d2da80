"""Reading a model's file in a child process, since a damaged or hostile one may abort a runtime."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgeq.errors import InputError
from edgeq.formats.detect import ONNX, TFLITE, format_of
from edgeq.runtime.child import Limits, run_job
from edgeq.runtime.job import Emit, Job

LIMITS = Limits(seconds=25, memory_bytes=2_000_000_000, low_priority=False)  # Frigate waits for 30 s


@dataclass(frozen=True)
class ExamineJob(Job[dict[str, str]]):
    """Gives what the exporter wrote about it. An upload must also stand alone, run, and give boxes."""

    handler = "edgeq.serve.examining:examine"

    model: Path
    is_upload: bool = False


async def examined(model: Path, is_upload: bool = False) -> dict[str, str]:
    return await asyncio.to_thread(run_job, ExamineJob(model, is_upload), LIMITS)


def examine(job: ExamineJob, emit: Emit) -> dict[str, str]:
    from edgeq.quantizer.backends import open_model

    if job.is_upload and format_of(job.model) not in (ONNX, TFLITE):
        raise InputError("It is not an ONNX or TFLite model. Set Frigate's model.path to one.")
    if job.is_upload and format_of(job.model) == ONNX:
        _require_no_other_file(job.model)
    model = open_model(job.model)
    metadata = dict(model.hints().metadata)
    if job.is_upload:
        from edgeq.client.loaded import LoadedModel
        from edgeq.serve.detections import Detector

        loaded = LoadedModel(job.model.read_bytes())
        detector = Detector(loaded.structure.main, metadata)
        detector.rows(loaded.run(None, detector.inputs_for(detector.trial_picture())))
    return metadata


def _require_no_other_file(path: Path) -> None:
    from edgeq.formats.extras import require_extra

    require_extra("onnx", "onnx", "onnxruntime")
    import onnx

    for part in _messages_in(onnx.load(str(path), format="protobuf", load_external_data=False)):
        is_external = isinstance(part, onnx.TensorProto) and (part.data_location or part.external_data)
        if is_external or (isinstance(part, onnx.NodeProto) and part.op_type == "EPContext"):
            raise InputError("It refers to another file. Export it as one file, with its weights inside.")


def _messages_in(message: Any) -> Iterator[Any]:
    """At any depth, so that no place where ONNX allows a tensor is missed."""
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for each in [value] if hasattr(value, "ListFields") else value:
                yield from _messages_in(each)
