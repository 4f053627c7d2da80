"""Read a pickle as data. Nothing is imported or called but the makers that the caller lists.

The standard unpickler, even when restricted, sets attributes, hashes nested keys and allocates whatever
a length field asks for.
"""

from __future__ import annotations

import pickletools
from collections.abc import Callable, Mapping
from typing import IO, Any

from edgeq.errors import InputError

MAX_STEPS = 5_000_000

LITERALS = {
    "INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "FLOAT", "BINFLOAT", "NONE", "UNICODE",
    "BINUNICODE", "SHORT_BINUNICODE", "BINSTRING", "SHORT_BINSTRING", "BINBYTES", "SHORT_BINBYTES",
}  # fmt: skip
EMPTY: dict[str, Callable[[], object]] = {
    "EMPTY_DICT": dict,
    "EMPTY_LIST": list,
    "EMPTY_SET": list,
    "EMPTY_TUPLE": tuple,
    "NEWTRUE": lambda: True,
    "NEWFALSE": bool,
}
OPERANDS = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3, "APPEND": 1, "SETITEM": 2, "STACK_GLOBAL": 2, "REDUCE": 2}
MARKED = ("TUPLE", "FROZENSET", "APPENDS", "ADDITEMS", "SETITEMS")


def filled(dictionary: dict[Any, Any], keys_and_values: list[Any]) -> dict[Any, Any]:
    keys = keys_and_values[::2]
    if not all(key is None or isinstance(key, str | int | float) for key in keys):
        raise ValueError("a key is not a word or a number")
    dictionary.update(zip(keys, keys_and_values[1::2], strict=True))
    return dictionary


def load(
    stream: IO[bytes], names: Mapping[str, object], persistent: Callable[[Any], object], origin: object
) -> Any:
    """One pickle from a stream in memory. Damage raises ValueError, LookupError or their like."""

    def named(name: str) -> object:
        if name not in names:
            raise InputError(
                f"{origin}: names '{name[:80]}', and only tensors and plain containers are loaded. "
                "Save the weights with torch.save(model.state_dict(), ...)."
            )
        return names[name]

    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[int, Any] = {}
    argument: Any
    for step, (opcode, argument, _) in enumerate(pickletools.genops(stream)):
        if step > MAX_STEPS:
            raise InputError(f"{origin}: is over the limit of {MAX_STEPS:,} pickle steps. Save only weights.")
        code = opcode.name
        first = marks.pop() if code in MARKED else len(stack) - OPERANDS.get(code, 0)
        if first < 0:
            raise ValueError("an operand is missing")
        operands = stack[first:]
        del stack[first:]
        if code in LITERALS:
            stack.append(argument)
        elif code in EMPTY:
            stack.append(EMPTY[code]())
        elif code == "MARK":
            marks.append(len(stack))
        elif code in ("PUT", "BINPUT", "LONG_BINPUT", "MEMOIZE"):
            memo[len(memo) if argument is None else argument] = stack[-1]
        elif code in ("GET", "BINGET", "LONG_BINGET"):
            stack.append(memo[argument])
        elif code.startswith("TUPLE") or code == "FROZENSET":
            stack.append(tuple(operands))
        elif code in ("APPEND", "APPENDS", "ADDITEMS"):
            stack[-1].extend(operands)
        elif code in ("SETITEM", "SETITEMS"):
            filled(stack[-1], operands)
        elif code in ("GLOBAL", "INST", "STACK_GLOBAL"):
            stack.append(named(".".join(operands or argument.split(" ", 1))))
        elif code == "REDUCE":
            stack.append(operands[0](*operands[1]))
        elif code == "BINPERSID":
            stack.append(persistent(stack.pop()))
        elif code == "BUILD":
            stack.pop()  # a state dict's attributes, which are not weights
        elif code not in ("PROTO", "FRAME", "STOP"):
            raise ValueError(f"{code} builds no tensor")
    return stack.pop()
