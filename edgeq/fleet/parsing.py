"""Read JSON into a dataclass by its annotations. The other end may have sent anything.

A field may be `Annotated` with a check. One whose metadata has `read` is made from the whole object.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Annotated, Any, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from edgeq.fleet.wire import Rejected, require

Value = TypeVar("Value")
Reader = Callable[[Any], Any]


def parse(kind: type[Value], document: object, lenient: bool = False) -> Value:
    """Unknown keys are passed over. A wrong value raises `Rejected`, or if `lenient` counts as left out."""
    return cast(Value, _reader(cast(Any, kind), lenient)(document))


@cache
def _reader(kind: Any, lenient: bool) -> Reader:
    """Made once for each type, since a view reads the reports of ten thousand devices."""
    origin, parts = get_origin(kind), get_args(kind)
    if kind is Any:
        return lambda value: value
    if is_dataclass(kind):
        return _record_reader(kind, lenient)
    if origin is None:
        return lambda value: _plain(kind, value)
    read = _reader(parts[1] if origin is dict else parts[0], lenient)

    def each_of(pairs: Iterable[tuple[object, object]]) -> Iterator[tuple[object, object]]:
        for key, value in pairs:
            try:
                yield key, read(value)
            except Rejected:
                require(lenient)

    def checked(value: object) -> object:
        require(parts[1](value := read(value)))
        return value

    if origin is Annotated:
        return checked
    if origin in (Union, UnionType):  # with None
        return lambda value: None if value is None else read(value)
    if origin is dict:
        return lambda value: dict(each_of(_plain(dict, value).items()))
    return lambda value: origin(item for _, item in each_of(enumerate(_plain(list, value))))


def _plain(kind: type, value: Any) -> Any:
    if type(value) is int and kind in (int, float):
        require(abs(value) <= 2**53)
        return kind(value)
    require(type(value) is kind)
    return value


def _record_reader(kind: Any, lenient: bool) -> Reader:
    hints = get_type_hints(kind, include_extras=True)
    made = {each.name: each.metadata["read"] for each in fields(kind) if "read" in each.metadata}
    readers = {
        each.name: _reader(hints[each.name], lenient) for each in fields(kind) if each.name not in made
    }
    required = {each.name for each in fields(kind) if each.default is each.default_factory is MISSING}
    required -= made.keys()

    def read(document: object) -> object:
        given, values = _plain(dict, document), {}
        for name in given.keys() & readers.keys():
            try:
                values[name] = readers[name](given[name])
            except Rejected:
                require(lenient)
        require(required <= values.keys())
        return kind(**values, **{name: make(given) for name, make in made.items()})

    return read
