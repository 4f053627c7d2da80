"""The size of the photos themselves, for a model that leaves its own free."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from edgeq.formats.datasets import find_dataset, pictures_under
from edgeq.formats.samples import from_video, images

LOOKED_AT = 64


def usual_photo_size(path: Path) -> tuple[int, int] | None:
    """The commonest width and height. None where the samples are no pictures."""
    pictures: Sequence[Path | bytes] = ()
    if dataset := find_dataset(path):
        pictures = dataset.pictures
    elif path.is_dir():
        pictures = pictures_under(path)
    elif path.suffix.lower() in from_video.VIDEO_SUFFIXES:
        pictures = from_video.frames_of(path, most=1)
    sizes = Counter(map(images.upright_size, pictures[:: len(pictures) // LOOKED_AT + 1]))
    return sizes.most_common(1)[0][0] if sizes else None
