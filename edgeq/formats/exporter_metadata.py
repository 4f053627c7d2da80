"""What an exporter wrote into a model about its classes, task and picture size. The keys are Ultralytics'."""

from __future__ import annotations

import ast
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from edgeq.formats.samples import Hints
from edgeq.units import MAX_INPUT_PIXELS

MAX_CHARACTERS = 1_000_000  # ImageNet-21k's names fit
TASKS = ("detect", "segment", "pose", "obb", "classify")


@dataclass(frozen=True)
class Exported:
    """Metadata is advice, so what is absent or malformed is left empty."""

    names: tuple[str, ...]
    task: str | None
    head: str | None  # the class of its last layer
    image_size: tuple[int, int] | None  # width and height
    point_shape: tuple[int, int] | None  # a pose's points, and the values of each
    is_final: bool  # it picks its own boxes

    @classmethod
    def of(cls, entries: Mapping[str, str]) -> Exported:
        arguments, size = _literal(entries.get("args", "")), _pair(entries.get("imgsz", ""))
        suppresses = isinstance(arguments, dict) and arguments.get("nms") is True
        points = _pair(entries.get("kpt_shape", ""))
        return cls(
            names=_names(_literal(entries.get("names", ""))),
            task=entries["task"] if entries.get("task") in TASKS else None,
            head=entries.get("head"),
            image_size=(size[1], size[0]) if size and size[0] * size[1] <= MAX_INPUT_PIXELS else None,
            point_shape=points if points and points[1] in (2, 3) else None,
            is_final=suppresses or _literal(entries.get("end2end", "")) is True,
        )


def _literal(text: str) -> Any:
    """A value in JSON, or as Python prints it. Neither parser runs any code."""
    for parse in (json.loads, ast.literal_eval) if len(text) <= MAX_CHARACTERS else ():
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(text)
    return None


def _pair(text: str) -> tuple[int, int] | None:
    value = _literal(text)
    pair = value if isinstance(value, list | tuple) else (value, value)
    is_pair = len(pair) == 2 and all(type(each) is int and each > 0 for each in pair)
    return (pair[0], pair[1]) if is_pair else None


def _names(value: Any) -> tuple[str, ...]:
    if isinstance(value, dict):
        by_number = {str(number): name for number, name in value.items()}
        value = [by_number.get(str(number)) for number in range(len(by_number))]
    return tuple(map(str, value)) if isinstance(value, list) and None not in value else ()


def packed_entries(text: str) -> dict[str, str]:
    """From a file that is packed with a TFLite model, as ONNX holds them. A list of labels gives none."""
    document = _literal(text) if text.lstrip().startswith("{") else None
    return {str(key): str(value) for key, value in document.items()} if isinstance(document, dict) else {}


def with_metadata(hints: Hints, entries: Mapping[str, str]) -> Hints:
    exported = Exported.of(entries)
    if entries.get("author") == "Ultralytics" and not hints.normalisation:
        hints = replace(hints, normalisation=([0.0], [255.0]))
    names = hints.class_names or exported.names
    return replace(hints, metadata=entries, class_names=names, image_size=exported.image_size)
