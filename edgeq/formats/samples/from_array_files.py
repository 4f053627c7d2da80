"""Samples from many array files, with all that they would carry as one file."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.formats.port import Port
from edgeq.formats.samples.from_arrays import read_every_row, weighted
from edgeq.formats.samples.stream import Annotations, Samples
from edgeq.notes import Note, warning

NOT_IN_ALL = "{has} has {what} but {lacks} has none, so no {what} are used. Save them in every file."
NAMES_DIFFER = (
    "{file} names its classes unlike the files before it, so no {what} are used. Give all the same."
)


@dataclass(frozen=True, eq=False)
class _Part:
    """What is remembered of a file, which is not kept open."""

    path: Path
    count: int
    carried: dict[str, Any]  # "labels" and "weights" as arrays, and annotations under their kind
    notes: tuple[Note, ...]


def _part(path: Path, samples: Samples) -> _Part:
    arrays = {"labels": samples.all_labels, "weights": samples.all_weights}
    part = _Part(path, len(samples), {}, samples.notes)
    part.carried.update({what: values for what, values in arrays.items() if values is not None})
    if found := samples.annotations:
        part.carried[found.kind] = replace(found, load=np.empty)  # its own would hold the file open
    return part


def _carried_by_all(parts: list[_Part], notes: list[Note]) -> dict[str, list[Any]]:
    common = {}
    for what in dict.fromkeys(what for part in parts for what in part.carried):
        lacking = [part.path for part in parts if what not in part.carried]
        if lacking:
            having = next(part.path for part in parts if what in part.carried)
            notes.append(
                warning("files_disagree", NOT_IN_ALL, what=what, has=having.name, lacks=lacking[0].name)
            )
        else:
            common[what] = [part.carried[what] for part in parts]
    return common


def _joined(
    paths: Sequence[Path], each: list[Annotations], load: Callable[[int], NDArray[Any]], notes: list[Note]
) -> Annotations | None:
    first_seen: dict[int, str] = {}
    names: dict[int, str] = {}
    for path, found in zip(paths, each, strict=True):
        if any(names.get(number, name) != name for number, name in found.names.items()):
            notes.append(warning("files_disagree", NAMES_DIFFER, file=path.name, what=found.kind))
            return None
        names.update(found.names)
        first_seen = {**found.first_seen, **first_seen}
    return Annotations(each[0].kind, load, first_seen, names, all(found.is_numbered for found in each))


def samples_from_files(
    paths: Sequence[Path], ports: Sequence[Port], file_labels: NDArray[np.int64] | None = None
) -> Samples:
    """Each file holds one sample or a batch. Only one is open at a time.

    `file_labels` has a class for each file, which takes the place of the file's own.
    """
    read = partial(read_every_row, ports=ports, one_of_many=True)
    parts = [_part(path, read(path)) for path in paths]
    if any("tags" in part.carried for part in parts):
        # By itself, a file whose rows have one tag each looks like one-hot classes.
        read = partial(read, as_tags=True)
        parts = [_part(path, read(path)) for path in paths]
    if file_labels is not None:
        for part, label in zip(parts, file_labels, strict=True):
            part.carried["labels"] = np.full(part.count, label)
    open_file = lru_cache(1)(read)
    places = [(part.path, row) for part in parts for row in range(part.count)]

    def load(index: int) -> list[NDArray[Any]]:
        path, row = places[index]
        return open_file(path).load(row)

    def load_annotation(index: int) -> NDArray[Any]:
        path, row = places[index]
        return np.asarray(open_file(path).label(row))

    notes = list({each.kind: each for part in parts for each in part.notes}.values())
    common = _carried_by_all(parts, notes)
    labels = np.concatenate(common.pop("labels")) if "labels" in common else None
    weights = np.concatenate(common.pop("weights")) if "weights" in common else None
    annotations = _joined(paths, common.popitem()[1], load_annotation, notes) if common else None
    samples = Samples(
        load, np.arange(len(places)), labels, weights, notes=tuple(notes), annotations=annotations
    )
    return weighted(samples, paths[0].parent)
