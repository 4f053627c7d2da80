"""Where the pictures and label files of a dataset lie. Free of NumPy, so that the store can copy one."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edgeq.errors import InputError
from edgeq.files import decode_text, require_file

MAX_FILES = 1_000_000
MAX_LABEL_BYTES = 2_000_000
MAX_COCO_BYTES = MAX_LIST_BYTES = 200_000_000
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".gif", ".tif", ".tiff", ".ppm", ".pgm")
CLUTTER = {"thumbs.db", "desktop.ini", "__macosx", "@eadir"}
PICTURE_FOLDERS = ("images", "jpegimages")
LABEL_FOLDERS = ("labels", "annotations", "masks", "segmentationclass")
KIND_OF_SUFFIX = {".txt": "yolo", ".xml": "voc", ".png": "masks"}
NAME_FILES = ("data.yaml", "data.yml", "dataset.yaml", "classes.txt", "obj.names")
VALIDATION = ("val", "valid", "validation")
YAML_SUFFIXES = (".yaml", ".yml")


@dataclass(frozen=True)
class Dataset:
    pictures: tuple[Path, ...]
    label_files: dict[str, dict[Path, Path]] = field(default_factory=dict)  # by kind, then by picture
    coco_file: Path | None = None
    names_file: Path | None = None
    lists: tuple[Path, ...] = ()  # the files that name its pictures

    @property
    def files(self) -> list[Path]:
        labels = (file for by_picture in self.label_files.values() for file in by_picture.values())
        return sorted(
            {*self.pictures, *labels, *self.lists, *filter(None, (self.coco_file, self.names_file))}
        )


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in CLUTTER


def files_under(root: Path) -> Iterator[Path]:
    seen, count = set(), 0
    for folder, subfolders, names in os.walk(root, followlinks=True):
        seen.add(os.path.realpath(folder))  # a link may lead back up
        visible = (name for name in subfolders if not _is_clutter(name))
        subfolders[:] = sorted(name for name in visible if os.path.realpath(Path(folder, name)) not in seen)
        if (count := count + len(names)) > MAX_FILES:
            raise InputError(f"{root}: is over the limit of {MAX_FILES:,} files. Pass a smaller folder.")
        yield from (Path(folder, name) for name in sorted(names) if not _is_clutter(name))


def pictures_under(root: Path) -> list[Path]:
    return [file for file in files_under(root) if file.suffix.lower() in IMAGE_SUFFIXES]


def _child(folder: Path | None, *names: str) -> Path | None:
    """The first of these that the folder has, in any letter case."""
    try:
        present = {entry.lower(): entry for entry in os.listdir(folder)} if folder else {}
    except OSError:
        return None
    return next((folder / present[name] for name in names if folder and name in present), None)


def splits(path: Path) -> tuple[Path, Path | None]:
    """The samples to calibrate on and, where a dataset names them, those to verify on."""
    if path.suffix.lower() in YAML_SUFFIXES:
        return _named_splits(path)
    for parent, child in ((_child(path, "images"), None), (path, "images")):
        train, validation = (_child(parent, *names) for names in (("train",), VALIDATION))
        if child:
            train, validation = _child(train, child), _child(validation, child)
        if train and train.is_dir():
            return train, validation
    # Roboflow's COCO and VOC exports have no 'images' folder. Alone, 'train' may be a class.
    train, validation = _child(path, "train"), _child(path, *VALIDATION)
    if train and validation and train.is_dir() and validation.is_dir():
        return train, validation
    return path, None


def _named_splits(path: Path) -> tuple[Path, Path | None]:
    """A split of several parts has no path of its own, so it goes by one like `data.yaml#train`."""

    def named(split: str) -> Path | None:
        parts = _parts_of(path, split)
        return Path(f"{path}#{split}") if len(parts) > 1 else next(iter(parts), None)

    if (train := named("train")) is None:
        raise InputError(f"{path}: 'train' is missing. Add it.")
    return train, named("val")


def _parts_of(path: Path, split: str) -> list[Path]:
    from edgeq.documents import read_document

    document = read_document(path)
    root = document.get("path", str, "").replace("\\", "/")

    def part(text: str) -> Path:
        text = text.replace("\\", "/")
        # Ultralytics' `path` is often another machine's, and Roboflow writes "../train" for "train".
        for name in (Path(root, text), Path(text), Path(text.removeprefix("../"))):
            if (found := _located(name, path.parent)) and (found.is_dir() or found.suffix.lower() == ".txt"):
                return found
        raise InputError(f"'{text[:80]}' is not there. Name a folder of pictures, or a .txt list of them.")

    return document.each(split, part)


def _located(name: Path, folder: Path) -> Path | None:
    """A full path may be from before the dataset was moved, so its longest end that is here will do."""
    ends = (Path(*name.parts[n:]) for n in range(1, len(name.parts) - 1) if name.is_absolute())
    places = (folder / name, *(base / end for end in ends for base in (folder, folder.parent)))
    return next((Path(os.path.normpath(place)) for place in places if os.path.exists(place)), None)


def _listed_pictures(path: Path) -> list[Path]:
    """One on each line. Some may be absent, as people keep only part of a set."""
    lines = read_text(path, MAX_LIST_BYTES).replace("\\", "/").splitlines()
    if len(lines) > MAX_FILES:
        raise InputError(f"{path}: is over the limit of {MAX_FILES:,} files. List fewer.")
    names = (Path(line.strip().strip('"')) for line in lines)
    found = (_located(name, path.parent) for name in names if name.suffix.lower() in IMAGE_SUFFIXES)
    if not (pictures := list(filter(None, found))):
        raise InputError(f"{path}: lists no picture that is there. Write each one's path from that folder.")
    return pictures


def _joined(parts: Sequence[Path], names_file: Path | None = None) -> Dataset:
    """The pictures of these folders and lists, with the labels that their own folders have."""
    listed = (pictures_under(part) if part.is_dir() else _listed_pictures(part) for part in parts)
    pictures = dict.fromkeys(picture for each in listed for picture in each)
    if not pictures:
        raise InputError(f"{parts[0]}: holds no samples. Put JPEG or PNG files in it.")
    found = list(filter(None, map(find_dataset, dict.fromkeys(picture.parent for picture in pictures))))
    label_files: dict[str, dict[Path, Path]] = {}
    for dataset in found:
        for kind, files in dataset.label_files.items():
            for picture in filter(pictures.__contains__, files):
                label_files.setdefault(kind, {})[picture] = files[picture]
    coco_files = {dataset.coco_file for dataset in found} - {None}
    if len(coco_files) > 1:
        raise InputError(f"{parts[0]}: this split has several COCO files. Pass one of them.")
    names_file = names_file or next(filter(None, (dataset.names_file for dataset in found)), None)
    lists = tuple(part for part in parts if not part.is_dir())
    return Dataset(tuple(pictures), label_files, next(iter(coco_files), None), names_file, lists)


def find_dataset(path: Path) -> Dataset | None:
    """None for a folder of pictures that have no label files."""
    path = Path(os.path.abspath(path))
    document, _, split = str(path).rpartition("#")
    if document.lower().endswith(YAML_SUFFIXES) and split in ("train", "val"):
        return _joined(_parts_of(Path(document), split), Path(document))
    if path.suffix.lower() == ".txt" and not path.is_dir():
        return _joined([path])
    if path.suffix.lower() == ".json" and not path.is_dir():
        pictures = coco_pictures(path, read_coco(path)["images"])
        return Dataset(tuple(pictures.values()), coco_file=path)
    if not path.is_dir():
        return None
    folder = _child(path, *PICTURE_FOLDERS) or path
    files = list(files_under(folder))
    pictures = {_key(file, folder): file for file in files if file.suffix.lower() in IMAGE_SUFFIXES}
    root = next(
        (each.parent for each in (folder, *folder.parents[:2]) if each.name.lower() in PICTURE_FOLDERS), None
    )
    places = [(folder, [file for file in files if file.suffix.lower() not in IMAGE_SUFFIXES])]
    for place in filter(None, (_child(root, name) for name in LABEL_FOLDERS)):
        assert root
        mirror = place.joinpath(*folder.relative_to(root).parts[1:])
        place = mirror if mirror.is_dir() else place
        places.append((place, list(files_under(place))))
    label_files: dict[str, dict[Path, Path]] = {}
    for place, found in places:
        for file in found:
            if (kind := KIND_OF_SUFFIX.get(file.suffix.lower())) and _key(file, place) in pictures:
                label_files.setdefault(kind, {})[pictures[_key(file, place)]] = file
    if label_files:
        near = [place for place, _ in places] + [root or folder.parent, *([root.parent] if root else [])]
        names_file = next(filter(None, (_child(place, *NAME_FILES) for place in near)), None)
        return Dataset(tuple(pictures.values()), label_files, names_file=names_file)
    candidates = [file for _, found in places for file in found] + list(path.glob("*"))
    coco_file = _coco_file_among(sorted(set(candidates)), folder.name)
    return find_dataset(coco_file) if coco_file and pictures else None


def _key(file: Path, folder: Path) -> str:
    return str(file.relative_to(folder).with_suffix("")).lower()


def _coco_file_among(files: list[Path], split: str) -> Path | None:
    words = ("annotation", "instances", "coco", "labels", split.lower())
    found = [
        file
        for file in files
        if file.suffix.lower() == ".json" and any(word in file.name.lower() for word in words)
    ]
    if len(found) > 1:
        found = [file for file in found if split.lower() in file.name.lower()] or found
        found = [file for file in found if "instances" in file.name.lower()] or found
    if len(found) > 1:
        raise InputError(
            f"{found[0].parent}: holds both {found[0].name} and {found[1].name}. Name one of them."
        )
    return found[0] if found else None


def read_text(path: Path, limit_bytes: int = MAX_LABEL_BYTES) -> str:
    require_file(path, limit_bytes)
    try:
        return decode_text(path.read_bytes())
    except UnicodeError:
        raise InputError(f"{path}: is not UTF-8 or UTF-16 text. Save it as UTF-8.") from None


def read_coco(path: Path) -> dict[str, Any]:
    require_file(path, MAX_COCO_BYTES)
    try:
        document = json.loads(path.read_bytes())
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: is not valid JSON ({error.msg}). Mend it.") from None
    except (UnicodeError, RecursionError):
        raise InputError(f"{path}: is not JSON text. Save it as UTF-8.") from None
    parts = ("images", "annotations", "categories")
    if not isinstance(document, dict) or not all(isinstance(document.get(part), list) for part in parts):
        raise InputError(
            f"{path}: is not COCO JSON, which has lists of {', '.join(parts)}. Export it as COCO."
        )
    return document


def coco_pictures(path: Path, images: list[object]) -> dict[str, Path]:
    """Each picture by its id. One that the file lists may be absent, as people keep only part of a set."""
    split = path.stem.rpartition("_")[2]
    near = (path.parent, path.parent.parent)
    folders = [base / name for base in near for name in ("", "images", f"images/{split}", split, "data")]
    folders = [folder for folder in folders if folder.is_dir()]
    pictures = {}
    for number, entry in enumerate(images, 1):
        if not isinstance(entry, dict) or "id" not in entry or not isinstance(entry.get("file_name"), str):
            raise InputError(f"{path}, image {number}: has no 'id' or 'file_name'. Add it.")
        name = Path(entry["file_name"].replace("\\", "/"))
        names = (name.name,) if name.is_absolute() or ".." in name.parts else (name, name.name)
        places = (folder / each for each in names for folder in folders)
        if found := next(filter(os.path.isfile, places), None):
            pictures[str(entry["id"])] = found
    if not pictures:
        raise InputError(
            f"{path}: none of its pictures is beside it, or in an 'images' folder. Put them there."
        )
    return pictures
