"""Pictures with boxes or masks, which are moved as the picture is when it is resized."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.formats.datasets import Dataset
from edgeq.formats.port import Port
from edgeq.formats.samples import box_labels, images
from edgeq.formats.samples.stream import UNLABELLED, Annotations, Hints, Samples
from edgeq.notes import note

LEAST_VISIBLE = 0.25  # of a box, after a crop


def samples_from_dataset(path: Path, dataset: Dataset, ports: Sequence[Port], hints: Hints) -> Samples:
    kinds = dataset.label_files.keys()
    if not kinds and not dataset.coco_file:
        return images.samples_from_pictures(path, dataset.pictures, ports, hints)
    if "masks" in kinds and (hints.gives_masks or len(kinds) == 1):
        pictures = list(dataset.label_files["masks"])
        samples = images.samples_from_pictures(path, pictures, ports, hints)
        annotations = _masks(dataset, pictures, ports[0], hints)
        text = "{count} picture(s) have masks, and the other {others} are left out."
        counted = note("labels", text, count=len(pictures), others=len(dataset.pictures) - len(pictures))
    else:
        samples = images.samples_from_pictures(path, dataset.pictures, ports, hints)
        labels = _read_boxes(dataset)
        annotations = _boxes(labels, dataset.pictures, ports[0], hints)
        count = sum(len(labels.boxes.get(picture, ())) for picture in dataset.pictures)
        text = "{file}: {count} labelled box(es) in {pictures} picture(s)."
        counted = note("labels", text, file=path.name, count=count, pictures=len(dataset.pictures))
    return replace(samples, annotations=annotations, notes=(*samples.notes, counted))


def _read_boxes(dataset: Dataset) -> box_labels.BoxLabels:
    if dataset.coco_file:
        return box_labels.read_coco_boxes(dataset.coco_file)
    return box_labels.read_yolo(dataset) if "yolo" in dataset.label_files else box_labels.read_voc(dataset)


def _boxes(labels: box_labels.BoxLabels, pictures: Sequence[Path], port: Port, hints: Hints) -> Annotations:
    def load(index: int) -> NDArray[Any]:
        table = np.array(labels.boxes.get(pictures[index], ()), float).reshape(-1, 6)
        if hints.resize == "stretch":
            return table
        height, width, _ = images.geometry(port)
        left, top, across, down = images.placement(
            images.upright_size(pictures[index]), (width, height), hints.resize
        )
        moved = (table[:, :4] * ([across, down] * 2) + [left, top] * 2) / ([width, height] * 2)
        table[:, :4] = moved.clip(0, 1)
        whole, visible = ((x[:, 2:4] - x[:, :2]).prod(1) for x in (moved, table))
        return np.asarray(table[visible >= LEAST_VISIBLE * whole])

    return Annotations("boxes", load, labels.first_seen, labels.names, labels.is_numbered)


def _masks(dataset: Dataset, pictures: Sequence[Path], port: Port, hints: Hints) -> Annotations:
    files = [dataset.label_files["masks"][picture] for picture in pictures]
    first_seen: dict[int, str] = {}
    for file in reversed(files):
        first_seen |= dict.fromkeys(np.unique(images.load_mask(file, port, "stretch")).tolist(), str(file))
    is_black_and_white = first_seen.keys() == {0, UNLABELLED}
    first_seen.pop(UNLABELLED, None)

    def load(index: int) -> NDArray[Any]:
        return images.load_mask(files[index], port, hints.resize, is_black_and_white)

    return Annotations("masks", load, first_seen, box_labels.read_names(dataset.names_file))
