"""What every task provides, and what it is recognised from."""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgeq.formats.exporter_metadata import Exported
from edgeq.formats.port import Port
from edgeq.formats.samples.fitting import channel_axis
from edgeq.formats.samples.stream import Annotations
from edgeq.notes import Note

Outputs = Sequence[NDArray[Any]]  # the real values of one call
Vector = NDArray[np.float64]

Z = 1.96
RESAMPLES = 100


@dataclass(frozen=True, eq=False)
class Evidence:
    """What is known about a source before it is judged."""

    answers: Sequence[Outputs]  # on its first samples
    inputs: Sequence[Port] = ()
    output_names: Sequence[str] = ()
    last_operators: Sequence[str | None] = ()  # for each output: "sigmoid", "softmax", "tanh" or None
    class_names: tuple[str, ...] = ()  # from the model's own label file
    labels: NDArray[np.int64] | None = None  # the class of each of those samples
    annotations: Annotations | None = None
    truths: Sequence[NDArray[Any]] = field(default=())  # the annotations of those samples
    made_up: bool = False
    set_aside: bool = False
    metadata: Mapping[str, str] = field(default_factory=dict)  # what its exporter wrote about it

    @cached_property
    def exported(self) -> Exported:
        return Exported.of(self.metadata)

    @cached_property
    def stacks(self) -> list[NDArray[Any]]:
        """Each output as samples × its shape. One whose size follows the input is flat, and padded."""
        return [_stacked(list(arrays)) for arrays in zip(*self.answers, strict=True)]

    def has_one_shape(self, position: int) -> bool:
        return len({answer[position].shape for answer in self.answers}) == 1

    def without_empty_answers(self) -> Evidence:
        """An output that is empty now and then shows nothing of its layout there."""
        filled = [n for n, stack in enumerate(self.stacks) if stack.size]
        kept = [n for n, answer in enumerate(self.answers) if all(answer[at].size for at in filled)]
        if len(kept) == len(self.answers):
            return self
        labels = None if self.labels is None else self.labels[kept]
        truths = [self.truths[n] for n in kept] if self.truths else ()
        return replace(self, answers=[self.answers[n] for n in kept], labels=labels, truths=truths)

    @property
    def picture_size(self) -> tuple[int, int] | None:
        """The height and width of the first input, if that is a picture."""
        if not self.inputs or (axis := channel_axis(self.inputs[0])) is None:
            return None
        height, width = self.inputs[0].shape[-3:-1] if axis == -1 else self.inputs[0].shape[-2:]
        return height, width

    def ends_in(self, position: int) -> str | None:
        return self.last_operators[position] if position < len(self.last_operators) else None

    def is_named(self, position: int, *words: str) -> bool:
        name = self.output_names[position].lower() if position < len(self.output_names) else ""
        return any(word in name for word in words)

    def annotated_with(self, kind: str) -> Annotations | None:
        return self.annotations if self.annotations and self.annotations.kind == kind else None


def takes_tokens(inputs: Sequence[Port]) -> bool:
    """By its first input. A later one of plain integers may be a length or a speaker."""
    return bool(inputs) and inputs[0].dtype.kind == "i" and not inputs[0].scale


def _stacked(arrays: list[NDArray[Any]]) -> NDArray[Any]:
    if len({array.shape for array in arrays}) == 1:
        return np.stack(arrays)
    longest = max(array.size for array in arrays)
    return np.stack([np.pad(array.ravel(), (0, longest - array.size)) for array in arrays])


class Score(NamedTuple):
    """The share of the metric that is kept, with its 95% interval."""

    value: float
    low: float
    high: float
    divergence: float

    @classmethod
    def within(cls, value: float, margin: float, divergence: float) -> Score:
        return cls(value, value - margin, value + margin, divergence)

    @classmethod
    def worst(cls, scores: Sequence[Score]) -> Score:
        values, lows, highs, divergences = zip(*scores, strict=True)
        return cls(min(values), min(lows), min(highs), max(divergences))


class ClassChange(NamedTuple):
    name: str
    examples: int
    before: float
    after: float


class Task(ABC):
    """Judges some of a model's outputs, one sample at a time, so that memory does not grow with them."""

    name: ClassVar[str]  # as --task takes it
    metric: str  # as a card names it
    metric_text: ClassVar[str]  # as a person does
    label_kind: ClassVar[str | None] = None  # of the annotations that it can use
    takes_classes: ClassVar[bool] = False  # whether it can use one class number for each sample
    takes_any_length: ClassVar[bool] = False  # whether a variant's outputs may be longer or shorter
    takes_empty: ClassVar[bool] = False  # whether an empty output is an answer: nothing was found
    reads_inputs: ClassVar[bool] = False  # whether `expect_on` needs them
    loss_power = 1  # the noise grows as this power of the quality lost

    def __init__(self, positions: Sequence[int]) -> None:
        self.positions = tuple(positions)  # the outputs that it judges
        self.sorted_positions: tuple[int, ...] = ()  # those that a tiny change reorders
        self.uses_labels = False
        self.is_idle = False  # the samples hold nothing for it to find
        self.notes: list[Note] = []
        self.is_smooth = False  # it scores how far the answers move, as few samples cannot show the metric

    @classmethod
    @abstractmethod
    def recognise(cls, evidence: Evidence, asked: bool) -> Task | None:
        """When the user `asked` for this task, the outputs need only have a shape that allows it."""

    @abstractmethod
    def expect(self, outputs: Outputs, label: Any, seed: int) -> Any:
        """The little that must be kept of the source's answer to one sample."""

    def expect_on(self, inputs: Outputs, outputs: Outputs, label: Any, seed: int) -> Any:
        """`expect`, where the sample's inputs are at hand."""
        return self.expect(outputs, label, seed)

    @abstractmethod
    def compare(self, expected: Any, outputs: Outputs) -> Any:
        """The little that must be kept of a variant's answer to it: one row for `score`."""

    @abstractmethod
    def score(self, rows: Sequence[Any], weights: Vector) -> Score: ...

    @abstractmethod
    def noise(self, expected: Any, outputs: Outputs) -> float:
        """A smooth stand-in for the metric, which adds up over layers and is steady on a few samples."""

    def has_values_in(self, outputs: Outputs) -> bool:
        """Whether it is asked about this answer of the source's."""
        return self.takes_empty or any(outputs[n].size for n in self.positions)

    def without_labels(self) -> Task:
        """For the few samples of one condition, where the source's answers are steadier than any labels."""
        task = copy.copy(self)
        task.uses_labels, task.is_smooth = False, True
        return task

    def expected_loss(self, noise: float, expected: Sequence[Any], weights: Vector) -> float:
        """The quality that this much noise should cost on these samples."""
        return float(noise ** (1 / self.loss_power))

    def agreement(self, earlier: Outputs, now: Outputs) -> float:
        """Of two answers of one model, from 0 to 1."""
        return self.score([self.compare(self.expect(now, None, 0), earlier)], np.ones(1)).value

    def source_score(self, expected: Sequence[Any], weights: Vector) -> float | None:
        """The metric itself, for the source on the labels. Ask only where it `uses_labels`."""
        return None

    def difference(self, row: Any) -> float:
        """How far one sample's two answers lie apart to the eye, for choosing which to show."""
        return 0.0

    def remarks(self, rows: Sequence[Any]) -> list[Note]:
        """What a program would notice of the variant, beyond its score. A text lacks its subject."""
        return []

    def class_changes(self, rows: Sequence[Any]) -> list[ClassChange]:
        return []


def reshaped_outputs(tasks: Sequence[Task], shapes: Sequence[tuple[int, ...]], outputs: Outputs) -> set[int]:
    """The positions of those that cannot be compared with the source's, which have these shapes."""
    any_length = (task for task in tasks if task.takes_any_length)
    free = {n for task in any_length for n in task.positions if task.takes_empty or all(shapes[n])}
    return {
        n for n, (output, shape) in enumerate(zip(outputs, shapes, strict=True)) if output.shape != shape
    } - free


def mean_with_margin(values: Vector, weights: Vector) -> tuple[float, float]:
    mean = float(np.average(values, weights=weights))
    count = weights.sum() ** 2 / np.sum(weights**2)
    if count < 1.5:
        return mean, math.inf
    spread = math.sqrt(np.average((values - mean) ** 2, weights=weights) / (count - 1))
    return mean, (Z + 3 / (count - 1)) * spread  # close to Student's t


def resampled_weights(weights: Vector) -> Vector:
    """Samples × (1 + RESAMPLES): the weights themselves, then those of a bootstrap."""
    counts = np.random.RandomState(0).multinomial(
        len(weights), np.full(len(weights), 1 / len(weights)), RESAMPLES
    )
    return np.asarray(np.vstack([np.ones(len(weights)), counts]).T * weights[:, None])


def bootstrap_score(kept: Vector, samples: int, divergence: float) -> Score:
    """From a figure under each of `resampled_weights`."""
    spread = float(np.nanstd(kept[1:])) if samples > 1 else math.inf
    return Score.within(float(kept[0]), (Z + 3 / max(samples - 1, 1)) * spread, divergence)


def class_name(names: Sequence[str], number: int) -> str:
    return names[number] if 0 <= number < len(names) else f"class {number}"
