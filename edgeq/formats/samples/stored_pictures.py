"""An input array of a .npz file, kept as picture files with the value that each level stands for."""

from __future__ import annotations

import io
import json
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.errors import InputError
from edgeq.formats.arrays import StoredArray

VERSION = 1
LAYOUT = "pictures_json"  # the UTF-8 bytes of {"version", "shape": of one sample, "axis": of its channels}
FILES, ENDS = "pictures", "picture_ends"  # the files' bytes in a row, and where each one ends
LEVELS = "picture_levels"  # 256 rows, with a column for each channel
DAMAGED = "its pictures are damaged, or from a later edgeq. Upgrade, or deploy it again."
JPEG_QUALITY = 90


def picture_arrays(
    pictures: Iterable[NDArray[np.uint8]],
    levels: NDArray[Any],
    shape: tuple[int, ...],
    axis: int,
    lossy: bool,
) -> dict[str, NDArray[Any]]:
    """Each picture is rows × columns × channels, with the channels in the input's order."""
    from PIL import Image  # slow to import, and plain arrays do not need it

    files, ends = io.BytesIO(), []
    for pixels in pictures:
        image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
        file = io.BytesIO()
        if lossy and image.mode != "RGBA":
            image.save(file, "JPEG", quality=JPEG_QUALITY, subsampling=0)
        else:
            image.save(file, "PNG")
        files.write(file.getvalue())
        ends.append(files.tell())
    layout = json.dumps({"version": VERSION, "shape": shape, "axis": axis}).encode()
    return {
        LAYOUT: np.frombuffer(layout, np.uint8),
        FILES: np.frombuffer(files.getvalue(), np.uint8),
        ENDS: np.array(ends, np.int64),
        LEVELS: levels,
    }


@dataclass(frozen=True, eq=False)
class _Pictures(StoredArray):
    decode: Callable[[int], NDArray[Any]]

    def row(self, index: int) -> NDArray[Any]:
        return self.decode(index).reshape(self.shape[1:])


def take_pictures(path: Path, arrays: dict[str, StoredArray]) -> StoredArray:
    """Takes the arrays that it uses out of `arrays`. A picture is decoded when its row is read."""
    from edgeq.formats.samples.images import decoded

    damaged = InputError(f"{path}: {DAMAGED}")
    try:
        layout = json.loads(arrays.pop(LAYOUT).whole().tobytes())
        files, levels = arrays.pop(FILES), arrays.pop(LEVELS).whole()
        ends = [0, *map(int, arrays.pop(ENDS).whole())]
        shape, axis = tuple(map(int, layout["shape"])), layout["axis"]
        is_in_order = ends == sorted(ends) and files.shape == (ends[-1],)
        if layout["version"] != VERSION or axis not in (-1, -3) or not is_in_order or min(shape) < 1:
            raise damaged
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
        raise damaged from None

    def decode(index: int) -> NDArray[Any]:
        file = replace(files, offset=files.offset + ends[index], shape=(ends[index + 1] - ends[index],))
        pixels = np.atleast_3d(decoded(file.whole().tobytes()))
        fits = levels.shape == (256, pixels.shape[-1]) and pixels.size == math.prod(shape)
        if pixels.dtype != np.uint8 or not fits:
            raise damaged
        planes = [levels[:, channel].take(pixels[..., channel]) for channel in range(pixels.shape[-1])]
        return np.stack(planes, axis)

    return _Pictures(files.file, 0, (len(ends) - 1, *shape), levels.dtype, False, decode)
