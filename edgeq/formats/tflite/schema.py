"""Names and option layouts, learned from the `tflite` schema package so that none is restated here."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any

import flatbuffers
import tflite

IDENTIFIER = b"TFL3"
BLOCKWISE_DETAILS = 2  # QuantizationDetails.BlockwiseQuantization, which the package lacks
MAX_FIELDS = 64


class UnknownToSchema(Exception):
    """The file holds something that could not be written back."""


def _names(enumeration: type) -> dict[int, str]:
    return {value: name for name, value in vars(enumeration).items() if not name.startswith("_")}


OPERATOR_NAMES = _names(tflite.BuiltinOperator)
TYPE_NAMES = {code: name.lower() for code, name in _names(tflite.TensorType).items()}
OPTION_TABLES = (_names(tflite.BuiltinOptions), _names(tflite.BuiltinOptions2))


def operator_name(code: int) -> str:
    return OPERATOR_NAMES.get(code, f"BUILTIN_{code}")


def operator_kind(code: Any) -> str:
    """As the runtime reads an OperatorCode: the larger of its old field and its new one.

    The package's own accessor ignores a small new field, which is the only one that some writers fill.
    """
    slot = next(field.slot for field in fields_of("OperatorCode") if field.name == "BuiltinCode")
    newer = code._tab.GetSlot(vtable_offset(slot), 0, flatbuffers.number_types.Int32Flags)
    return operator_name(max(newer, code.DeprecatedBuiltinCode()))


def operator_code(name: str) -> int:
    return int(getattr(tflite.BuiltinOperator, name, name.removeprefix("BUILTIN_")))


def vtable_offset(slot: int) -> int:
    return 4 + 2 * slot


@dataclass(frozen=True)
class Field:
    name: str
    slot: int
    kind: str  # as the builder spells it: Int32, Bool, UOffsetTRelative...
    default: Any
    item_bytes: int = 0  # for a vector; 0 for a string or a scalar


class _Recorder:
    """Stands in for a Builder, to see what a generated function asks of it."""

    def __getattr__(self, method: str) -> Any:
        def record(*arguments: Any) -> None:
            self.call = (method, arguments)

        return record


@cache
def fields_of(table: str) -> tuple[Field, ...]:
    recorder, fields = _Recorder(), []
    for function in (name for name in vars(tflite) if name.startswith(f"{table}Add")):
        name = function.removeprefix(f"{table}Add")
        getattr(tflite, function)(recorder, 0)
        method, (slot, _, default) = recorder.call
        item_bytes = 0
        if start_vector := getattr(tflite, f"{table}Start{name}Vector", None):
            start_vector(recorder, 0)
            item_bytes = recorder.call[1][0]
        kind = method.removeprefix("Prepend").removesuffix("Slot")
        fields.append(Field(name, slot, kind, default, item_bytes))
    return tuple(fields)


@cache
def _slot_count(table: str) -> int:
    recorder = _Recorder()
    getattr(tflite, f"{table}Start")(recorder)
    return int(recorder.call[1][0])


def refuse_unknown_fields(table: Any, name: str) -> None:
    vtable = table.Pos - table.Get(flatbuffers.number_types.SOffsetTFlags, table.Pos)
    slots = (table.Get(flatbuffers.number_types.VOffsetTFlags, vtable) - 4) // 2
    if slots > MAX_FIELDS:
        raise ValueError("a table has impossibly many fields")
    if any(table.Offset(vtable_offset(slot)) for slot in range(_slot_count(name), slots)):
        raise UnknownToSchema(f"a field of {name}")


def read_options(table: Any, name: str) -> dict[str, float | bytes]:
    """Scalars as numbers; vectors and strings as their bytes."""
    refuse_unknown_fields(table, name)
    options: dict[str, float | bytes] = {}
    for field in fields_of(name):
        if not (offset := table.Offset(vtable_offset(field.slot))):
            continue
        if field.kind == "UOffsetTRelative":
            start, size = table.Vector(offset), table.VectorLen(offset) * max(field.item_bytes, 1)
            if start + size > len(table.Bytes):
                raise ValueError("an option runs past the end of the file")
            options[field.name] = bytes(table.Bytes[start : start + size])
        else:
            flags = getattr(flatbuffers.number_types, f"{field.kind}Flags")
            options[field.name] = table.Get(flags, table.Pos + offset)
    return options
