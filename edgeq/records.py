"""Dataclasses as stored JSON. A field that a later edgeq added is kept in `unknown`, and written back."""

from __future__ import annotations

from dataclasses import asdict, fields
from typing import Any, TypeVar

Record = TypeVar("Record")


def record_from_json(kind: type[Record], document: dict[str, Any], **parsed: object) -> Record:
    """`parsed` gives the fields that are records themselves."""
    names = {field.name for field in fields(kind)} - {"unknown"}  # type: ignore[arg-type]
    known = {key: value for key, value in document.items() if key in names}
    unknown = {key: value for key, value in document.items() if key not in names}
    return kind(**known | parsed | {"unknown": unknown})


def _with_unknown_fields(pairs: list[tuple[str, Any]]) -> dict[str, object]:
    document = dict(pairs)
    unknown = document.pop("unknown", {})
    return document | {key: value for key, value in unknown.items() if key not in document}


def record_to_json(record: Any) -> dict[str, Any]:
    return asdict(record, dict_factory=_with_unknown_fields)
