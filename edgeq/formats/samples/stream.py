"""A set of samples, and what the model says about its inputs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.notes import Note

MAX_SAMPLES = 1_000_000
DEFAULT_NORMALISATION = ([127.5], [127.5])

UNLABELLED = 255  # in a mask
NOT_LOOKED_AT = -1  # in place of a scene, in a set that is too large to search whole

Inputs = list[NDArray[Any]]


@dataclass(frozen=True)
class Hints:
    normalisation: tuple[list[float], list[float]] | None = None  # mean and deviation, on the 0..255 scale
    normalised_by: str = "the model's metadata"
    class_names: tuple[str, ...] = ()
    classes: int = 0  # the width of the model's scores
    index_limits: Mapping[int, int] = field(default_factory=dict)  # by input position: the table it indexes
    gives_masks: bool = False  # decides, where a dataset has both boxes and masks
    image_size: tuple[int, int] | None = None  # width and height, where a picture input leaves them free
    sized_by: str = "assumed; --image-size changes it"
    resize: str = "stretch"
    channels: str = "rgb"
    sample_rate: int | None = None  # of the sound that the model takes
    metadata: Mapping[str, str] = field(default_factory=dict)  # what its exporter wrote about it

    def pixel_range(self) -> tuple[float, float]:
        mean, deviation = self.normalisation or DEFAULT_NORMALISATION
        ends = (np.array([[0.0], [255.0]]) - np.mean(mean)) / np.mean(deviation)
        return float(ends.min()), float(ends.max())


@dataclass(frozen=True, eq=False)
class Annotations:
    """Labels that are more than a class number, moved to where the resized picture has them.

    "boxes" are rows of left, top, right, bottom in 0..1, a class, and 1 for a crowd. "masks" hold each
    pixel's class. "tags" hold 1 for each class that is present.
    """

    kind: str
    load: Callable[[int], NDArray[Any]]
    first_seen: Mapping[int, str] = field(default_factory=dict)  # each class, and a file and line with it
    names: Mapping[int, str] = field(default_factory=dict)
    is_numbered: bool = True  # by the model's own numbers, as against a dataset's ids


@dataclass(frozen=True, eq=False)
class Samples:
    load: Callable[[int], Inputs]  # arrays in the ports' own shapes and types
    indices: NDArray[np.intp]
    all_labels: NDArray[np.int64] | None = None
    all_weights: NDArray[np.float64] | None = None
    made_up: bool = False
    notes: tuple[Note, ...] = ()
    set_aside: bool = False  # drawn by lot from a larger set
    annotations: Annotations | None = None
    pixels: Callable[[int], NDArray[Any]] | None = None  # a sample's picture, as RGB from 0 to 255
    in_sequence: bool = False  # each sample follows from the one before it
    carried: Mapping[int, int] = field(
        default_factory=dict
    )  # an input that is state, and the output that feeds it
    made_up_inputs: tuple[int, ...] = ()  # of further signatures, for which the files hold nothing
    all_scenes: NDArray[np.intp] | None = None  # None where each sample is a scene of its own

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[Inputs]:
        return (self.load(int(index)) for index in self.indices)

    def inputs(self, position: int) -> Inputs:
        return self.load(int(self.indices[position]))

    @property
    def labels(self) -> NDArray[np.int64] | None:
        return None if self.all_labels is None else self.all_labels[self.indices]

    def label(self, position: int) -> Any:
        """A sample's annotation, its class number, or None."""
        index = int(self.indices[position])
        if self.annotations:
            return self.annotations.load(index)
        return None if self.all_labels is None else int(self.all_labels[index])

    @property
    def weights(self) -> NDArray[np.float64]:
        """Importance, with a mean of 1."""
        weights = np.ones(len(self)) if self.all_weights is None else self.all_weights[self.indices]
        return weights / weights.mean() if len(self) else weights

    @property
    def scenes(self) -> NDArray[np.intp]:
        """A number for each sample. Those of one scene share it."""
        return self.indices if self.all_scenes is None else self.all_scenes[self.indices]

    def _scene_sizes(self) -> NDArray[np.intp]:
        scenes = self.scenes[self.scenes != NOT_LOOKED_AT]
        return np.array(list(Counter(scenes.tolist()).values()) or [1], np.intp)

    @property
    def scene_count(self) -> int:
        return len(self._scene_sizes())

    @property
    def samples_per_scene(self) -> float:
        """In the scene of the average sample, so that a few stray frames beside a long video hardly count."""
        sizes = self._scene_sizes()
        return float(sizes @ sizes / sizes.sum())

    @property
    def effective_scenes(self) -> float:
        """How many scenes of one size would be as much evidence."""
        return len(self) / self.samples_per_scene

    def where(self, wanted: NDArray[np.bool_]) -> Samples:
        return replace(self, indices=self.indices[wanted])

    def followed_by(self, others: Samples) -> Samples:
        """Without labels, and with no scene in common."""

        def load(index: int) -> Inputs:
            return self.inputs(index) if index < len(self) else others.inputs(index - len(self))

        return replace(
            self,
            load=load,
            indices=np.arange(len(self) + len(others)),
            all_weights=None if self.all_weights is None else np.r_[self.weights, others.weights],
            all_scenes=np.r_[self.scenes, others.scenes + self.scenes.max() + 2],
            all_labels=None,
            annotations=None,
            pixels=None,
        )

    def labelled_like(self, other: Samples, indices: Sequence[int]) -> Samples:
        """Sample n takes the label that `other` has for `indices[n]`."""
        labels = None if other.all_labels is None else other.all_labels[list(indices)]
        if (own := other.annotations) is None:
            return replace(self, all_labels=labels)
        return replace(self, annotations=replace(own, load=lambda index: own.load(int(indices[index]))))

    def first(self, count: int) -> Samples:
        return replace(self, indices=self.indices[:count])

    def after(self, count: int) -> Samples:
        return replace(self, indices=self.indices[count:])

    def shuffled(self) -> Samples:
        """The same order every time. Files are often sorted by class."""
        # RandomState's stream is frozen, so a recipe replays across NumPy versions.
        return replace(self, indices=np.random.RandomState(0).permutation(self.indices))
