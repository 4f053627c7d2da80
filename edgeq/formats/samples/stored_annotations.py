"""Boxes, masks and tags as arrays of a .npz file."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.errors import InputError
from edgeq.formats.arrays import StoredArray
from edgeq.formats.samples.stream import UNLABELLED, Annotations, Samples

VERSION = 1
CLASSES = "classes_json"  # the UTF-8 bytes of {"version", "names": {number: name}, "is_numbered"}


def annotation_arrays(samples: Samples) -> Iterator[tuple[str, NDArray[Any]]]:
    if (annotations := samples.annotations) is None:
        return
    labels = [samples.label(position) for position in range(len(samples))]
    if annotations.kind == "boxes":
        yield "boxes", np.vstack([np.insert(table, 0, n, axis=1) for n, table in enumerate(labels)])
    elif len({label.shape for label in labels}) > 1:
        raise InputError(
            f"The samples' {annotations.kind} differ in size. Give them one size to deploy them."
        )
    else:
        yield "y" if annotations.kind == "tags" else "masks", np.stack(labels)
    classes = {"version": VERSION, "names": annotations.names, "is_numbered": annotations.is_numbered}
    yield CLASSES, np.frombuffer(json.dumps(classes).encode(), np.uint8)


def _classes(path: Path, array: StoredArray | None) -> tuple[dict[int, str], bool]:
    try:
        found: Any = json.loads(array.whole().tobytes()) if array else {"version": VERSION, "names": {}}
        if found["version"] == VERSION:
            return {int(n): str(name) for n, name in found["names"].items()}, found.get("is_numbered", True)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass
    raise InputError(f"{path}: '{CLASSES}' is damaged, or from a later edgeq. Upgrade, or deploy it again.")


def take_annotations(
    path: Path, arrays: dict[str, StoredArray], count: int, one_of_many: bool
) -> Annotations | None:
    """Takes the arrays that it uses out of `arrays`."""
    names, is_numbered = _classes(path, arrays.pop(CLASSES, None))
    origin = {key: f"{path}, '{key}'" for key in ("boxes", "masks")}
    if "boxes" in arrays and arrays["boxes"].shape[1:] in ((6,), (7,)) and arrays["boxes"].dtype.kind == "f":
        table = arrays.pop("boxes").whole()
        table = np.pad(table, ((0, 0), (0, 7 - table.shape[1])))
        if not np.isfinite(table).all() or np.any(table[:, 5] < 0) or np.any(np.abs(table[:, 1:5]) > 2):
            raise InputError(
                f"{origin['boxes']}: a row is sample, left, top, right, bottom (0..1), class. Mend it."
            )
        if one_of_many and count == 1:
            table[:, 0] = 0  # they can be of no other sample, however they are numbered
        if one_of_many and np.any(table[:, 0] >= count):
            raise InputError(
                f"{origin['boxes']}: names a sample that is not there. Count from 0 in each file."
            )
        seen = dict.fromkeys(np.unique(table[:, 5]).astype(int).tolist(), origin["boxes"])
        return Annotations("boxes", lambda index: table[table[:, 0] == index, 1:], seen, names, is_numbered)
    if "masks" in arrays and count == 1 and len(arrays["masks"].shape) == 2:
        arrays["masks"] = arrays["masks"].with_shape((1, *arrays["masks"].shape))
    if "masks" in arrays and len(shape := arrays["masks"].shape) == 3 and shape[0] == count and min(shape):
        masks = arrays.pop("masks")
        numbers = {int(n) for index in range(count) for n in np.unique(masks.row(index).astype(np.uint8))}
        seen = dict.fromkeys(numbers - {UNLABELLED}, origin["masks"])
        return Annotations("masks", lambda index: masks.row(index).astype(np.uint8), seen, names)
    return None


def tags_of(array: StoredArray) -> Annotations | None:
    """Rows of 0 and 1, with any number of ones."""
    if array.dtype.kind in "biuf" and len(array.shape) == 2 and array.shape[1] > 1:
        rows = map(array.row, range(array.shape[0]))
        return Annotations("tags", array.row) if all(np.isin(row, (0, 1)).all() for row in rows) else None
    return None
