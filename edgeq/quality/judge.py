"""Judge a variant's answers against its source's: by the model's task, and any other output by its values."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgeq.card import MADE_UP, WORST_DIVERGENCE, Quality
from edgeq.notes import Note, note, warning
from edgeq.quality.custom import Custom
from edgeq.quality.scores import is_bounded
from edgeq.quality.task import Evidence, Outputs, Score, Task, Vector, mean_with_margin, reshaped_outputs
from edgeq.quality.tasks import recognise
from edgeq.quality.values import values_task

SATURATED = 0.01  # a squashed value this near to its end shows little of what entered it
HARDLY_MOVES = 1e-3  # of an output's size: its spread over the samples
FEWEST_FOR_SPREAD = 3
LEAST_LOW = 0.01  # an interval that starts at 0 says that the samples told nothing
UNSEEN_CLASSES = 2  # a classifier may have this many times the classes that its first samples show

LABELS_IGNORED = warning(
    "labels_ignored",
    "the source gets the labels right no more often than chance, so quality is agreement instead. "
    "Check the labels' numbering and the samples' preparation.",
)
NOTHING_TO_FIND = warning(
    "nothing_to_find",
    "the source finds nothing in these samples, so only its raw outputs are compared, and quality on real "
    "finds is unknown. Pass samples that hold what it looks for, prepared as the application does.",
)
UNMOVED = warning(
    "unmoved",
    "the source gives nearly the same answer to every sample, so quality on other answers is unknown. "
    "Pass samples of each kind that it should tell apart.",
)


@dataclass(frozen=True)
class Expected:
    """What is kept of the source's answer to one sample."""

    parts: list[Any]  # one for each task; None where its outputs are empty
    shapes: list[tuple[int, ...]]
    undefined: list[Any]  # where an output is NaN or infinite, so that there is nothing to agree with


@dataclass(frozen=True)
class Row:
    parts: list[Any] | None  # None where the answer is of another shape, or not finite
    is_miscounted: bool = False  # only an output whose length varies anyway has another length


def saturated_outputs(evidence: Evidence) -> tuple[int, ...]:
    """Those that a sigmoid, softmax or tanh has pressed to the same ends for every sample."""
    found = []
    for position, stack in enumerate(evidence.stacks):
        ends = np.rint(stack[0])
        is_squashed = evidence.ends_in(position) is not None and is_bounded(np.abs(stack))
        if is_squashed and len(stack) >= FEWEST_FOR_SPREAD and np.abs(stack - ends).max() < SATURATED:
            found.append(position)
    return tuple(found)


def _hardly_moves(evidence: Evidence) -> bool:
    stacks = [stack for stack in evidence.stacks if stack.size and stack.dtype.kind == "f"]
    spreads = (np.ptp(stack, axis=0).max() <= HARDLY_MOVES * np.abs(stack).max() for stack in stacks)
    return len(evidence.answers) >= FEWEST_FOR_SPREAD and bool(stacks) and all(spreads)


def _may_score_classes(evidence: Evidence) -> bool:
    """Whether an output has about one value for each class that the labels name."""
    assert evidence.labels is not None
    classes = int(evidence.labels.max()) + 1
    rows = [stack for stack in evidence.stacks if stack.ndim < 2 or stack[0].size == stack.shape[-1]]
    return any(classes - 1 <= stack[0].size <= UNSEEN_CLASSES * classes for stack in rows)


class Judge:
    def __init__(
        self,
        evidence: Evidence,
        task: str = "auto",
        metric: str | None = None,
        unsquashed: Sequence[int] = (),
    ) -> None:
        """`unsquashed` are the outputs that stand for what enters a saturated one."""
        main = Custom(evidence, metric) if metric else None if unsquashed else recognise(evidence, task)
        self.recognised = main
        self.is_blind = bool(unsquashed) or (main is not None and main.is_idle) or _hardly_moves(evidence)
        self.notes: list[Note] = []
        if self.is_blind and not evidence.made_up:
            self.notes.append(NOTHING_TO_FIND if main and main.is_idle else UNMOVED)
        others = [n for n, stack in enumerate(evidence.stacks) if stack.size]
        self.tasks: list[Task] = []
        if main and main.is_idle:
            others = [n for n in others if n not in main.sorted_positions] or others
        elif main:
            self.tasks, others = [main], [n for n in others if n not in main.positions]
        self.tasks += [values_task(evidence, position) for position in others]
        self.main = self.tasks[0]
        self._varying = {n for n in range(len(evidence.stacks)) if not evidence.has_one_shape(n)}
        self.basis = MADE_UP if evidence.made_up else "labels" if self.main.uses_labels else "agreement"
        is_explained = self.main.uses_labels or self.is_blind
        if not is_explained and (evidence.labels is not None or evidence.annotations):
            self.notes += self._why_labels_are_unused(evidence)
        self.notes += [self._task_note(main, bool(unsquashed)), *self.main.notes]

    def without_labels(self) -> Judge:
        judge = copy.copy(self)
        judge.tasks = [task.without_labels() for task in self.tasks]
        judge.main = judge.tasks[0]
        return judge

    @property
    def needs_labels(self) -> bool:
        return self.without_labels().main.uses_labels

    def _why_labels_are_unused(self, evidence: Evidence) -> list[Note]:
        if evidence.annotations:
            form = evidence.annotations.kind
            could_use = form == self.main.label_kind
        else:
            form = "classes"
            # With wrong labels, a classifier that ends in logits is not recognised.
            could_use = self.main.takes_classes or (not self.recognised and _may_score_classes(evidence))
        if could_use:
            return [] if self.main.notes else [LABELS_IGNORED]
        return [note("labels_unused", "The labels are {form}, which this model is not judged by.", form=form)]

    def _task_note(self, recognised: Task | None, unsquashed: bool) -> Note:
        text = "Task: {task}. Quality is judged by {measure}"
        if unsquashed:
            text = (
                "Its output is saturated, so quality is the relative error of what enters its last operator"
            )
        elif recognised is None:
            text = "The task is not recognised (--task names it), so quality is judged by {measure}"
        elif self.main.uses_labels:
            text += ", as a share of the source's on the labels"
        elif self.main.metric in ("accuracy", "map", "miou", "ranking"):
            text += ", with the source standing in for labels"
        task = recognised.name if recognised else None
        return note("task", text + ".", task=task, metric=self.main.metric, measure=self.main.metric_text)

    def source_score(self, expected: Sequence[Expected], weights: Vector) -> float | None:
        """The metric itself, for the source on the labels. None where they are not used."""
        if not self.main.uses_labels:
            return None
        return self.main.source_score(*_present([each.parts[0] for each in expected], weights))

    def notes_with_score(self, expected: Sequence[Expected], weights: Vector) -> list[Note]:
        """`expected` may cover only the first of the samples that have `weights`."""
        count = len(expected)
        if (score := self.source_score(expected, weights[:count])) is None:
            return self.notes
        samples = f"{count} sample(s)" if count == len(weights) else f"the first {count} samples"

        def with_score(task: Note) -> Note:
            fields = {**task.fields, "source_score": score, "scored_samples": count}
            return Note(task.kind, f"{task.text} The source scores {score:.3f} on {samples}.", fields)

        return [with_score(each) if each.kind == "task" else each for each in self.notes]

    def expect(self, outputs: Outputs, label: Any, seed: int, inputs: Outputs = ()) -> Expected:
        undefined = [None if np.isfinite(x).all() else ~np.isfinite(x) for x in outputs]
        defined = _masked(outputs, undefined)
        parts = [
            task.expect_on(inputs, defined, label, seed) if task.has_values_in(outputs) else None
            for task in self.tasks
        ]
        return Expected(parts, [x.shape for x in outputs], undefined)

    def _comparable(self, expected: Expected, outputs: Outputs) -> Outputs | None:
        if reshaped_outputs(self.tasks, expected.shapes, outputs):
            return None
        outputs = _masked(outputs, expected.undefined)
        return outputs if all(np.isfinite(x).all() for x in outputs) else None

    def _is_miscounted(self, expected: Expected, outputs: Outputs) -> bool:
        reshaped = reshaped_outputs(self.tasks, expected.shapes, outputs)
        return bool(reshaped) and reshaped <= self._varying

    def compare(self, expected: Expected, outputs: Outputs) -> Row:
        if (got := self._comparable(expected, outputs)) is None:
            return Row(None, self._is_miscounted(expected, outputs))
        pairs = zip(self.tasks, expected.parts, strict=True)
        return Row([None if part is None else task.compare(part, got) for task, part in pairs])

    def noise(self, expected: Expected, outputs: Outputs) -> list[float]:
        """For each task."""
        if (got := self._comparable(expected, outputs)) is None:
            return [1.0 if self._is_miscounted(expected, outputs) else WORST_DIVERGENCE] * len(self.tasks)
        pairs = zip(self.tasks, expected.parts, strict=True)
        return [0.0 if part is None else task.noise(part, got) for task, part in pairs]

    def expected_loss(self, noise: float, expected: Sequence[Expected], weights: Vector) -> float:
        parts = zip(self.tasks, zip(*(each.parts for each in expected), strict=True), strict=True)
        return (
            max(task.expected_loss(noise, *_present(own, weights)) for task, own in parts) if noise else 0.0
        )

    def remarks(self, rows: Sequence[Row]) -> tuple[Note, ...]:
        remarks = self.main.remarks([row.parts[0] for row in rows if row.parts and row.parts[0] is not None])
        if count := sum(row.is_miscounted for row in rows):
            text = "gives an output of another length on {count} of {samples} samples, which count as lost."
            remarks.append(note("other_length", text, count=count, samples=len(rows)))
        return () if self.basis == MADE_UP else tuple(remarks)

    def identical(self, samples: int) -> Quality:
        return Quality(1.0, 1.0, 1.0, self.basis, samples, 0.0, self.main.metric)

    def _score(self, rows: Sequence[Row], weights: Vector) -> Score:
        scores = []
        for n, task in enumerate(self.tasks):
            own, own_weights = _present([row.parts[n] if row.parts else None for row in rows], weights)
            # Where both gave nothing they agree, which proves nothing of the values.
            scores.append(task.score(own, own_weights) if own else Score(1.0, 0.0, 1.0, 0.0))
        score = Score.worst(scores)
        if not any(row.is_miscounted for row in rows):
            return score
        lost, margin = mean_with_margin(np.array([float(row.is_miscounted) for row in rows]), weights)
        low, high = max(score.low, 0) * (1 - lost - margin), score.high * min(1 - lost + margin, 1)
        return Score(score.value * (1 - lost), low, high, score.divergence + lost)

    def quality(self, rows: Sequence[Row], weights: Vector, samples_per_scene: float = 1.0) -> Quality:
        """A scene is one piece of evidence, however many samples show it."""
        if any(row.parts is None and not row.is_miscounted for row in rows):
            return Quality(0.0, 0.0, 0.0, self.basis, len(rows), WORST_DIVERGENCE, self.main.metric)
        score = self._score(rows, weights)
        stretch = math.sqrt(samples_per_scene)
        low, high = (score.value + stretch * (end - score.value) for end in (score.low, score.high))
        low = max(low, min(score.low, LEAST_LOW))
        value, low, high = (round(min(max(end, 0.0), 1.0), 4) for end in (score.value, low, high))
        if self.is_blind and self.basis != MADE_UP:
            low, high = 0.0, 1.0
        divergence = float(f"{min(max(score.divergence, 0), WORST_DIVERGENCE):.4g}")
        return Quality(value, low, high, self.basis, len(rows), divergence, self.main.metric)


def _present(parts: Sequence[Any], weights: Vector) -> tuple[list[Any], Vector]:
    """Those that are not None, and their weights."""
    kept = [n for n, part in enumerate(parts) if part is not None]
    return [parts[n] for n in kept], weights[kept]


def _masked(outputs: Outputs, undefined: Sequence[Any]) -> Outputs:
    pairs = zip(outputs, undefined, strict=True)
    return [x if mask is None or mask.shape != x.shape else np.where(mask, 0, x) for x, mask in pairs]
