"""Boxes from Ultralytics' text files, Pascal VOC's XML and COCO's JSON."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from edgeq.errors import InputError
from edgeq.formats.datasets import YAML_SUFFIXES, Dataset, coco_pictures, read_coco, read_text
from edgeq.formats.samples.images import upright_size

BEYOND_EDGE = 0.5  # of the picture: a box may stick out, but a value past this is in pixels

Box = tuple[float, float, float, float, int, bool]  # left, top, right, bottom in 0..1; class; is a crowd


@dataclass
class BoxLabels:
    boxes: dict[Path, list[Box]] = field(default_factory=dict)  # by picture; one that is absent has none
    names: dict[int, str] = field(default_factory=dict)
    first_seen: dict[int, str] = field(default_factory=dict)
    is_numbered: bool = True

    def add(self, picture: Path, box: Box, origin: str) -> None:
        if not all(map(math.isfinite, box[:4])) or box[2] < box[0] or box[3] < box[1]:
            raise InputError(f"{origin}: the box has a negative size, or is no number. Mend or remove it.")
        self.boxes.setdefault(picture, []).append(box)
        self.first_seen.setdefault(box[4], origin)


def read_names(path: Path | None) -> dict[int, str]:
    if path is None:
        return {}
    if path.suffix.lower() not in YAML_SUFFIXES:
        return dict(enumerate(line.strip() for line in read_text(path).splitlines() if line.strip()))
    from edgeq.documents import read_document

    document = read_document(path)
    if not document.is_mapping("names"):
        return dict(enumerate(document.each("names", str)))
    names = document.section("names")
    for key in names.names():
        if not key.isdecimal():
            raise names.error(key, f"'{key[:40]}' is no class number. Write it like '0: person'.")
    return {int(key): names.get(key, str, key) for key in names.names()}


def _numbers(line: str, origin: str) -> list[float]:
    words = re.split(r"[\s;]+|,\s+", line.strip(" \t,;"))
    words = line.strip(" \t,;").split(",") if len(words) == 1 else words
    try:
        return [float(word.replace(",", ".")) for word in words]
    except ValueError:
        raise InputError(
            f"{origin}: holds something that is no number. Write 'class x y width height'."
        ) from None


def _yolo_box(values: list[float], origin: str, are_poses: bool) -> Box:
    if len(values) < 5 or not values[0].is_integer() or not 0 <= values[0] < 2**15:
        raise InputError(f"{origin}: is no box. Write 'class x y width height', with the class from 0.")
    if len(values) % 2 and len(values) > 5 and not are_poses:  # an outline
        xs, ys = values[1::2], values[2::2]
        edges = min(xs), min(ys), max(xs), max(ys)
    else:  # a score or keypoints may follow
        x, y, width, height = values[1:5]
        edges = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    if max(abs(edge - 0.5) for edge in edges) > 0.5 + BEYOND_EDGE:
        raise InputError(f"{origin}: the box lies outside 0..1. Divide pixels by the picture's size.")
    return (*edges, int(values[0]), False)


def _are_poses(lines: list[list[float]], names_file: Path | None) -> bool:
    """Whether points follow each box, as against outlines. Both may have an odd number of values."""
    if names_file and names_file.suffix.lower() in YAML_SUFFIXES:
        from edgeq.documents import read_document

        if "kpt_shape" in read_document(names_file):
            return True
    longer = [values for values in lines if len(values) > 5]
    if len({len(values) for values in longer}) != 1 or len(longer[0]) < 11:
        return False
    centres, sizes, rest = np.split(np.array(longer)[:, 1:], [2, 4], axis=1)
    if rest.shape[1] % 3 == 0 and np.isin(rest[:, 2::3], (0, 1, 2)).all():  # each point's visibility
        return True
    if rest.shape[1] % 2 or np.mean(np.abs(centres - 0.5) + sizes / 2 > 0.51) > 0.02:
        return False
    points = rest.reshape(len(rest), -1, 2)
    is_inside = np.all(np.abs(points - centres[:, None]) <= 0.55 * sizes[:, None], axis=2)
    return bool(np.mean(is_inside | np.all(points <= 0, axis=2)) > 0.9)  # an absent point is at 0


def read_yolo(dataset: Dataset) -> BoxLabels:
    labels, lines = BoxLabels(names=read_names(dataset.names_file)), []
    for picture, file in dataset.label_files["yolo"].items():
        for number, line in enumerate(read_text(file).splitlines(), 1):
            if (line := line.partition("#")[0]).strip(" \t,;\xa0"):
                origin = f"{file}, line {number}"
                lines.append((picture, origin, _numbers(line.replace("\xa0", " "), origin)))
    are_poses = _are_poses([values for _, _, values in lines], dataset.names_file)
    for picture, origin, values in lines:
        box = _yolo_box(values, origin, are_poses)
        if labels.names and box[4] not in labels.names:
            raise InputError(f"{origin}: class {box[4]} is not in {dataset.names_file}. Add it there.")
        labels.add(picture, box, origin)
    return labels


def _lines_of(pattern: str, text: str) -> list[int]:
    """The line of each match. Neither parser tells where a value was."""
    lines, line, start = [], 1, 0
    for found in re.finditer(pattern, text, re.IGNORECASE):
        line, start = line + text.count("\n", start, found.start()), found.start()
        lines.append(line)
    return lines


def _size_of(picture: Path, stated: tuple[float, float]) -> tuple[float, float]:
    return stated if all(0 < side < math.inf for side in stated) else upright_size(picture)


def _voc_objects(file: Path, picture: Path) -> list[tuple[str, list[float], bool, str]]:
    text = read_text(file).replace("\r\n", "\n").replace("\r", "\n")
    skipped_lines = text[: len(text) - len(text.lstrip())].count("\n")
    try:
        root = ElementTree.fromstring(text.lstrip())
    except ElementTree.ParseError as error:
        raise InputError(
            f"{file}, line {error.position[0] + skipped_lines}: is not valid XML. Mend it."
        ) from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()

    def number(element: ElementTree.Element, path: str) -> float:
        return float(element.findtext(path, "nan").replace(",", ".") or "nan")

    objects, lines = [], _lines_of(r"<(\w+:)?object[\s>/]", text)
    for element, line in zip(root.iter("object"), lines, strict=False):
        origin, name = f"{file}, line {line}", element.findtext("name", "").strip()
        try:
            size = _size_of(picture, (number(root, "size/width"), number(root, "size/height")))
            corners = [number(element, f"bndbox/{side}") for side in ("xmin", "ymin", "xmax", "ymax")]
        except ValueError:
            corners = [math.nan]
        if not name or not all(map(math.isfinite, corners)):
            raise InputError(f"{origin}: the object needs a <name>, and numbers in its <bndbox>. Mend it.")
        is_difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
        objects.append(
            (name, [edge / side for edge, side in zip(corners, size * 2, strict=True)], is_difficult, origin)
        )
    return objects


def read_voc(dataset: Dataset) -> BoxLabels:
    objects = {picture: _voc_objects(file, picture) for picture, file in dataset.label_files["voc"].items()}
    listed = read_names(dataset.names_file)
    used = sorted({found[0].lower() for each in objects.values() for found in each})
    labels = BoxLabels(names=listed or dict(enumerate(used)), is_numbered=bool(listed))
    numbers = {name.lower(): number for number, name in labels.names.items()}
    for picture, found in objects.items():
        for name, (left, top, right, bottom), is_difficult, origin in found:
            if name.lower() not in numbers:
                raise InputError(
                    f"{origin}: class '{name[:40]}' is not in {dataset.names_file}. Add it there."
                )
            labels.add(picture, (left, top, right, bottom, numbers[name.lower()], is_difficult), origin)
    return labels


def read_coco_boxes(path: Path) -> BoxLabels:
    document = read_coco(path)
    pictures, entries = (
        coco_pictures(path, document["images"]),
        {str(entry["id"]): entry for entry in document["images"]},
    )
    try:
        names = {int(entry["id"]): str(entry["name"]) for entry in document["categories"]}
    except (TypeError, KeyError, ValueError, OverflowError):
        raise InputError(f"{path}: each category needs a whole 'id' and a 'name'. Mend them.") from None
    labels, lines = (
        BoxLabels(names=names, is_numbered=False),
        _lines_of('"image_id"', read_text(path, 1 << 31)),
    )
    for position, entry in enumerate(document["annotations"]):
        origin = (
            f"{path}, line {lines[min(position, len(lines) - 1)] if lines else 1}, annotation {position + 1}"
        )
        try:
            image, category = str(entry["image_id"]), int(entry["category_id"])
            left, top, width, height = map(float, entry["bbox"])
            if image not in pictures:
                continue
            size = float(entries[image].get("width") or 0), float(entries[image].get("height") or 0)
        except (TypeError, KeyError, ValueError, OverflowError):
            raise InputError(
                f"{origin}: needs an 'image_id', a 'category_id' and a 'bbox'. Mend it."
            ) from None
        if category not in names:
            raise InputError(f"{origin}: category {category} is not in 'categories'. Add it there.")
        across, down = _size_of(pictures[image], size)
        edges = left / across, top / down, (left + width) / across, (top + height) / down
        labels.add(pictures[image], (*edges, category, entry.get("iscrowd") in (1, "1")), origin)
    # Roboflow adds a category 0 that only groups the others.
    groups = {entry.get("supercategory") for entry in document["categories"] if int(entry["id"])}
    if 0 not in labels.first_seen and names.get(0, "\0") in groups:
        del names[0]
    return labels
