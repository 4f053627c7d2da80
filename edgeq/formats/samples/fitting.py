"""Fit an array as a person saved it to a model's input."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.errors import InputError
from edgeq.formats.port import Port
from edgeq.units import format_shape

COLOUR_CHANNELS = (1, 3, 4)
FREE_AXIS_SIZE = 96  # where the model leaves a size open and no sample sets it


def channel_axis(port: Port) -> int | None:
    """Where a picture's colours lie, or None if the input is no picture."""
    if len(port.shape) in (3, 4) and math.prod(port.shape[:-3]) == 1:
        sized = with_sizes(port).shape
        for axis, sides in ((-1, sized[-3:-1]), (-3, sized[-2:])):
            if sized[axis] in COLOUR_CHANNELS and min(sides) > 1:
                return axis
    return None


def with_sizes(port: Port, length: int = FREE_AXIS_SIZE) -> Port:
    """The last free axis gets `length`."""
    sizes = dict.fromkeys(port.free_axes, FREE_AXIS_SIZE) | dict.fromkeys(port.free_axes[-1:], length)
    return replace(
        port, shape=tuple(sizes.get(n, 1) if size == 1 else size for n, size in enumerate(port.shape))
    )


def _sides(port: Port) -> tuple[int, ...]:
    """The axes of a picture's width and height. Any other input has none."""
    last = len(port.shape) - 1
    return {-1: (last - 1, last - 2), -3: (last, last - 1), None: ()}[channel_axis(port)]


def size_of(port: Port, shape: tuple[int, ...]) -> tuple[int, int]:
    """The width and height of a picture that has this shape at that port."""
    width, height = (shape[axis] for axis in _sides(port))
    return width, height


def at_image_size(ports: Sequence[Port], size: tuple[int, int] | None) -> list[Port]:
    """A picture's free sides get this width and height. They stay free, so an array keeps its own size."""
    sized = []
    for port in ports:
        shape = list(port.shape)
        for axis, side in zip(_sides(port), size or (), strict=False):
            if axis in port.free_axes:
                shape[axis] = side
        sized.append(replace(port, shape=tuple(shape)))
    return sized


def at_size_of(ports: Sequence[Port], shape: tuple[int, ...]) -> list[Port]:
    """With the sides of a sample whose first input has this shape, if that is a picture."""
    return at_image_size(ports, size_of(ports[0], shape) if _sides(ports[0]) else None)


def require_image_size(ports: Sequence[Port], size: tuple[int, int]) -> None:
    pictures = [port for port in at_image_size(ports, size) if _sides(port)]
    if not pictures:
        raise InputError(
            "--image-size is for a model that takes a picture, and this one does not. Leave it out."
        )
    sizes = [size_of(port, port.shape) for port in pictures]
    if size not in sizes:
        width, height = sizes[0]
        raise InputError(
            f"--image-size is {size[0]}x{size[1]}, but input '{pictures[0].name}' has a fixed size. "
            f"Leave it out, or give {width}x{height}."
        )


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)


def _fits(shape: tuple[int, ...], port: Port) -> bool:
    return all(n in port.free_axes or size == port.shape[n] for n, size in enumerate(shape))


def arranged(values: NDArray[Any], port: Port) -> NDArray[Any] | None:
    """The values in the port's layout, allowing for spare axes of size 1 and the other channel order."""
    if _squeezed(values.shape) == _squeezed(port.shape):
        return values.reshape(port.shape)
    if port.free_axes and values.size and values.ndim <= len(port.shape):
        shape = (1,) * (len(port.shape) - values.ndim) + values.shape
        if _fits(shape, port):
            return values.reshape(shape)
    axis = channel_axis(port)
    picture = _squeezed(values.shape) if len(_squeezed(values.shape)) == 3 else values.shape[-3:]
    if axis is not None and len(picture) == 3 and 0 < math.prod(picture) == values.size:
        moved = np.moveaxis(values.reshape(picture), 0 if axis == -1 else -1, axis)
        if _fits(shape := (*port.shape[:-3], *moved.shape), port):
            return moved.reshape(shape)
    return None


def shape_error(origin: str, shape: tuple[int, ...], port: Port) -> InputError:
    wanted = format_shape(port.shape, port.free_axes).removeprefix("1×")
    fix = "Resize them, or pass a folder of images" if channel_axis(port) else "Save one such sample per row"
    return InputError(
        f"{origin}: each sample is {format_shape(shape)} but input '{port.name}' takes {wanted}. {fix}."
    )


def _are_codes(values: NDArray[Any], port: Port) -> bool:
    """Whole numbers within the port's type are its own codes; anything else is a real value."""
    limits = np.iinfo(port.dtype) if port.dtype.kind in "iu" else None
    low, high = (limits.min, limits.max) if limits else (0, 1)
    whole = values.dtype.kind != "f" or bool((values == np.rint(values)).all())
    return whole and low <= values.min() and values.max() <= high


def fitted(values: NDArray[Any], port: Port, origin: str) -> NDArray[Any]:
    if values.dtype.kind not in "biuf":
        raise InputError(f"{origin}: holds {values.dtype.name} values. Save real numbers.")
    shaped = arranged(values, port)
    if shaped is None:
        raise shape_error(origin, values.shape, port)
    if port.dtype.kind == "f":
        with np.errstate(over="ignore"):
            shaped = shaped.astype(port.dtype, copy=False)
    if not np.isfinite(shaped).all():
        raise InputError(f"{origin}: holds NaN or infinity. Remove or repair that sample.")
    if port.dtype.kind == "f" or _are_codes(shaped, port):
        return np.asarray(shaped, port.dtype, order="C")
    if not port.scale:
        raise InputError(
            f"{origin}: input '{port.name}' takes {port.dtype.name}. Save whole numbers that fit."
        )
    return np.asarray(replace(port, shape=shaped.shape).encode(shaped), order="C")
