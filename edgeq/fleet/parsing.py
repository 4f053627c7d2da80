"""Read JSON into a dataclass by its annotations. The other end may have sent anything.

A field may be `Annotated` with a check. One whose metadata has `read` is made from the whole object.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Annotated, Any, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from edgeq.fleet.wire import require

Value = TypeVar("Value")
Reader = Callable[[Any], Any]
_WRONG = object()  # what a reader gives for a wrong value


def parse(kind: type[Value], document: object, lenient: bool = False) -> Value:
    """Unknown keys are passed over. A wrong value raises `Rejected`, or if `lenient` counts as left out."""
    require((value := _reader(cast(Any, kind), lenient)(document)) is not _WRONG)
    return cast(Value, value)


@cache
def _reader(kind: Any, lenient: bool) -> Reader:
    """Made once for each type, since a view reads the reports of ten thousand devices."""
    origin, parts = get_origin(kind), get_args(kind)
    if kind is Any:
        return lambda value: value
    if is_dataclass(kind):
        return _record_reader(kind, lenient)
    if kind in (int, float):
        return lambda value: kind(value) if _is_number(value, kind) else _WRONG
    if origin is None:
        return lambda value: value if type(value) is kind else _WRONG
    read = _reader(parts[1] if origin is dict else parts[0], lenient)

    def checked(value: object) -> object:
        return value if read(value) is not _WRONG and parts[1](value) else _WRONG

    def mapping(value: Any) -> object:
        if type(value) is not dict:
            return _WRONG
        items = {key: item for key in value if (item := read(value[key])) is not _WRONG}
        return items if lenient or len(items) == len(value) else _WRONG

    def sequence(value: Any) -> object:
        if type(value) is not list:
            return _WRONG
        items = [item for item in map(read, value) if item is not _WRONG]
        return origin(items) if lenient or len(items) == len(value) else _WRONG

    if origin in (Union, UnionType):  # with None
        return lambda value: None if value is None else read(value)
    return {Annotated: checked, dict: mapping}.get(origin, sequence)


def _is_number(value: Any, kind: type) -> bool:
    return abs(value) <= 2**53 if type(value) is int else type(value) is kind


def _record_reader(kind: Any, lenient: bool) -> Reader:
    hints = get_type_hints(kind, include_extras=True)
    made = {each.name: each.metadata["read"] for each in fields(kind) if "read" in each.metadata}
    plain = [each for each in fields(kind) if each.name not in made]
    readers = {each.name: _reader(hints[each.name], lenient) for each in plain}
    required = {each.name for each in plain if each.default is each.default_factory is MISSING}

    def read(document: Any) -> object:
        if type(document) is not dict:
            return _WRONG
        values = {}
        for name, read_field in readers.items():
            if name in document and (value := read_field(document[name])) is not _WRONG:
                values[name] = value
            elif name in required or (not lenient and name in document):
                return _WRONG
        for name, make in made.items():
            values[name] = make(document)
        return kind(**values)

    return read
