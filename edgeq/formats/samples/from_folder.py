"""Samples from a folder of images or arrays. Subfolders name the classes."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edgeq.errors import InputError
from edgeq.formats.arrays import open_arrays
from edgeq.formats.port import Port
from edgeq.formats.samples import images
from edgeq.formats.samples.fitting import channel_axis, fitted
from edgeq.formats.samples.from_arrays import input_keys, samples_from_files
from edgeq.formats.samples.stream import MAX_SAMPLES, Hints, Inputs, Samples
from edgeq.notes import Note, note

ARRAY_SUFFIXES = (".npy", ".npz")
CLUTTER = {"thumbs.db", "desktop.ini", "__macosx", "@eadir"}


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in CLUTTER


def _files(root: Path) -> Iterator[Path]:
    seen = set()
    for folder, subfolders, names in os.walk(root, followlinks=True):
        seen.add(os.path.realpath(folder))
        subfolders[:] = sorted(
            name
            for name in subfolders
            if not _is_clutter(name) and os.path.realpath(Path(folder, name)) not in seen
        )
        yield from (Path(folder, name) for name in sorted(names) if not _is_clutter(name))


def _spelling(name: str) -> str:
    return " ".join(name.lower().replace("_", " ").split())


def _labels(root: Path, files: list[Path], hints: Hints) -> tuple[NDArray[np.int64] | None, list[Note]]:
    folders = [file.relative_to(root).parts[:-1] for file in files]
    if not all(folders):
        text = "Some files lie outside the class folders, so no labels are used."
        return None, [note("labels_unused", text)] if any(folders) else []
    names = sorted({parts[0] for parts in folders})
    known = [_spelling(name) for name in hints.class_names]
    if all(known.count(_spelling(name)) == 1 for name in names):
        numbers, how = [known.index(_spelling(name)) for name in names], "by the model's own label file"
    elif all(name.isdecimal() and int(name) < hints.classes for name in names):
        numbers, how = [int(name) for name in names], "by their numbers"
    elif len(names) == hints.classes:
        numbers, how = list(range(len(names))), "in alphabetical order"
    else:
        text = "The folders match no classes of the model, so no labels are used. Number them from 0."
        return None, [note("labels_unused", text)]
    by_name = dict(zip(names, numbers, strict=True))
    labels = np.array([by_name[parts[0]] for parts in folders])
    return labels, [note("class_folders", "Folders are matched to classes {how}.", how=how)]


def samples_from_folder(root: Path, ports: Sequence[Port], hints: Hints) -> Samples:
    files: list[Path] = []
    skipped: list[Path] = []
    for file in _files(root):
        (files if file.suffix.lower() in (*images.SUFFIXES, *ARRAY_SUFFIXES) else skipped).append(file)
        if len(files) + len(skipped) > MAX_SAMPLES:
            raise InputError(f"{root}: is over the limit of {MAX_SAMPLES:,} files. Pass a smaller folder.")
    if not files:
        raise InputError(f"{root}: holds no samples. Put JPEG, PNG or .npy files in it.")
    if all(file.suffix.lower() == ".npz" and file.parent == root for file in files) and not skipped:
        return samples_from_files(files, ports)
    labels, notes = _labels(root, files, hints)
    if skipped:
        text = "Skipped {count} file(s) that are no image or array, such as {file}."
        notes.append(note("files_skipped", text, count=len(skipped), file=skipped[0].name))
    if any(file.suffix.lower() in images.SUFFIXES for file in files):
        if len(ports) != 1 or channel_axis(ports[0]) is None:
            raise InputError(
                f"{root}: holds images, but the model does not take one image. Pass a .npz file."
            )
        notes.append(Note("preparation", images.assumptions(ports[0], hints)))

    def load(index: int) -> Inputs:
        file = files[index]
        if file.suffix.lower() in images.SUFFIXES:
            return [images.load_image(file, ports[0], hints)]
        arrays = open_arrays(file)
        keys = input_keys(file, arrays, ports)
        return [fitted(arrays[key].whole(), port, str(file)) for key, port in zip(keys, ports, strict=True)]

    return Samples(load, np.arange(len(files)), labels, notes=tuple(notes))
