"""Samples from a folder of images, sounds or arrays. Subfolders name the classes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edgeq.errors import InputError
from edgeq.formats.arrays import open_arrays
from edgeq.formats.datasets import IMAGE_SUFFIXES, files_under
from edgeq.formats.port import Port
from edgeq.formats.samples import images
from edgeq.formats.samples.fitting import fitted
from edgeq.formats.samples.from_array_files import samples_from_files
from edgeq.formats.samples.from_arrays import input_keys
from edgeq.formats.samples.sounds import samples_from_sounds
from edgeq.formats.samples.stream import Hints, Inputs, Samples
from edgeq.notes import Note, note, warning

ARRAY_SUFFIXES = (".npy", ".npz")


def _spelling(name: str) -> str:
    return " ".join(name.lower().replace("_", " ").split())


def class_numbers(names: list[str], hints: Hints) -> tuple[dict[str, int], str] | None:
    """The class that each of these sorted names stands for, and how that was found."""
    known = [_spelling(name) for name in hints.class_names]
    if all(known.count(_spelling(name)) == 1 for name in names):
        return {name: known.index(_spelling(name)) for name in names}, "by the model's own label file"
    if all(name.isdecimal() and int(name) < hints.classes for name in names):
        return {name: int(name) for name in names}, "by their numbers"
    if len(names) == hints.classes:
        return {name: number for number, name in enumerate(names)}, "in alphabetical order"
    return None


def _labels(root: Path, files: list[Path], hints: Hints) -> tuple[NDArray[np.int64] | None, list[Note]]:
    folders = [file.relative_to(root).parts[:-1] for file in files]
    if not all(folders):
        text = "Some files lie outside the class folders, so no labels are used."
        return None, [note("labels_unused", text)] if any(folders) else []
    if (found := class_numbers(sorted({parts[0] for parts in folders}), hints)) is None:
        text = "The folders match no classes of the model, so no labels are used. Number them from 0."
        return None, [note("labels_unused", text)]
    numbers, how = found
    labels = np.array([numbers[parts[0]] for parts in folders])
    return labels, [note("class_folders", "Folders are matched to classes {how}.", how=how)]


def _pictures_and_arrays(root: Path, files: list[Path], ports: Sequence[Port], hints: Hints) -> Samples:
    is_picture = [file.suffix.lower() in IMAGE_SUFFIXES for file in files]
    pictures = images.samples_from_pictures(root, files, ports, hints) if any(is_picture) else None
    if pictures and all(is_picture):
        return pictures

    def load(index: int) -> Inputs:
        if pictures and is_picture[index]:
            return pictures.load(index)
        arrays = open_arrays(file := files[index])
        keys = input_keys(file, arrays, ports)
        return [fitted(arrays[key].whole(), port, str(file)) for key, port in zip(keys, ports, strict=True)]

    notes = list(pictures.notes) if pictures else []
    archives = (file for file in files if file.suffix.lower() == ".npz")
    if fuller := next((file for file in archives if len(open_arrays(file)) > len(ports)), None):
        text = (
            "{file} lies among pictures, so only its inputs are used. Give such files a folder of their own."
        )
        notes.append(warning("files_disagree", text, file=fuller.name))
    return Samples(load, np.arange(len(files)), notes=tuple(notes))


def samples_from_folder(root: Path, ports: Sequence[Port], hints: Hints) -> Samples:
    found = list(files_under(root))
    files = [file for file in found if file.suffix.lower() in (*IMAGE_SUFFIXES, *ARRAY_SUFFIXES)]
    sounds = [] if files else [file for file in found if file.suffix.lower() == ".wav"]
    if not files and not sounds:
        raise InputError(f"{root}: holds no samples. Put JPEG, PNG, WAV or .npy files in it.")
    labels, notes = _labels(root, files or sounds, hints)
    if skipped := sorted(set(found) - {*files, *sounds}):
        text = "Skipped {count} file(s) that are no samples, such as {file}."
        notes.append(note("files_skipped", text, count=len(skipped), file=skipped[0].name))
    suffixes = {file.suffix.lower() for file in files}
    if ".npz" in suffixes and suffixes <= set(ARRAY_SUFFIXES):
        samples = samples_from_files(files, ports, labels)
        if samples.all_labels is not None or samples.annotations:
            notes = [each for each in notes if each.kind != "labels_unused"]  # the files have their own
        return replace(samples, notes=(*notes, *samples.notes))
    if sounds:
        samples = samples_from_sounds(root, sounds, ports, hints)
        labels = None if labels is None else labels[samples.scenes]
    else:
        samples = _pictures_and_arrays(root, files, ports, hints)
    return replace(samples, all_labels=labels, notes=(*notes, *samples.notes))
