"""From what a caller passes to the arrays that the model's ports take."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgeq.errors import InputError, suggest
from edgeq.formats.port import Port
from edgeq.units import format_shape


def fit_inputs(ordered: Sequence[Any], named: Mapping[str, Any], ports: Sequence[Port]) -> list[NDArray[Any]]:
    if len(ordered) == 1 and isinstance(ordered[0], Mapping):
        named = {**ordered[0], **named}
        ordered = []
    if len(ordered) + len(named) != len(ports):
        names = ", ".join(map(_label, ports))
        raise InputError(
            f"The model takes {len(ports)} input(s) ({names}) and got {len(ordered) + len(named)}."
        )
    given = dict(enumerate(ordered))
    for name, values in named.items():
        if (position := position_of(name, ports)) in given:
            raise InputError(f"The input '{name}' is given twice. Pass it by name or in order, not both.")
        given[position] = values
    return [_typed(_shaped(given[position], port), port) for position, port in enumerate(ports)]


def _label(port: Port) -> str:
    return port.aliases[0] if port.aliases else port.name


def position_of(name: str, ports: Sequence[Port], side: str = "input") -> int:
    """A signature's names come first, since a tensor may bear the name that it gives to another."""
    positions = {port.name: position for position, port in enumerate(ports)}
    positions |= {alias: position for position, port in enumerate(ports) for alias in port.aliases}
    if name in positions:
        return positions[name]
    name = str(name)[:60]
    raise InputError(f"The model has no {side} '{name}'. {suggest(name, list(map(_label, ports)))}")


def _shaped(values: ArrayLike, port: Port) -> NDArray[Any]:
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"'{_label(port)}' got rows of unequal length. Pad them to one length.") from None
    if array.shape == port.shape or port.takes(array.shape):
        return array
    if port.takes((1, *array.shape)):
        return array[None]
    wanted = "×".join("any" if axis in port.free_axes else str(size) for axis, size in enumerate(port.shape))
    raise InputError(
        f"'{port.name}' takes {wanted or 'a scalar'} and got {format_shape(array.shape)}. Resize it."
    )


def _typed(array: NDArray[Any], port: Port) -> NDArray[Any]:
    """For a quantized port, floats are real values, and integers are the port's own levels."""
    if array.dtype == port.dtype:
        return array
    if port.dtype.kind not in "biufc":  # text
        return array.astype(port.dtype)
    if array.dtype.kind not in ("biufc" if port.dtype.kind == "c" else "biuf"):
        raise InputError(f"'{_label(port)}' takes {port.dtype} numbers and got {array.dtype}. Convert them.")
    if port.dtype.kind in "fc" or not array.size:
        return array.astype(port.dtype)
    if array.dtype.kind == "f":
        if np.isnan(array).any():
            raise InputError(f"'{_label(port)}' takes {port.dtype}, which has no NaN. Replace those values.")
        if port.scale:
            return replace(port, shape=array.shape).encode(array)
        if (array != np.rint(array)).any():
            raise InputError(
                f"'{_label(port)}' takes whole numbers ({port.dtype}) and got fractions. Round them."
            )
    require_in_range(array, port)
    return array.astype(port.dtype)


def require_in_range(array: NDArray[Any], port: Port) -> None:
    least, most = (0, 1) if port.dtype.kind == "b" else (np.iinfo(port.dtype).min, np.iinfo(port.dtype).max)
    low, high = array.min().item(), array.max().item()
    if least <= low and high <= most:
        return
    fix = "Pass real values as floats, which are quantized for you." if port.scale else "Check their range."
    raise InputError(
        f"'{_label(port)}' takes {port.dtype}, from {least} to {most}, "
        f"and got {array.dtype} {high if high > most else low}. {fix}"
    )
