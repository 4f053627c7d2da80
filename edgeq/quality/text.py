"""Text that a recogniser of print or speech spells out frame by frame, as CTC does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgeq.quality.scores import is_bounded, softmax
from edgeq.quality.task import Evidence, Outputs, Score, Task, Vector, mean_with_margin, takes_tokens

FEWEST_FRAMES, FEWEST_CLASSES = 8, 10
LEAST_BLANK_SHARE, LAST_CLASSES = 0.2, 3  # the blank is the first class, or among the last with the padding
LONGEST_SPIKE = 2.5  # the frames of a character, on average; a tagger holds its class for longer
FEWEST_DIFFERENT, LEAST_SURENESS = 3, 0.7
DRAWS = 16
RIVALS = 4  # the classes of each frame whose odds are kept
# Most of the noise moves a character to the next frame, which changes no text.
LOSS_PER_NOISE = 0.1


class Reading(NamedTuple):
    lines: list[NDArray[np.intp]]  # the characters of each sample of the batch
    rivals: NDArray[np.intp]
    odds: NDArray[Any]
    seed: int


class TextRow(NamedTuple):
    characters: int  # of the source's
    edits: float  # beyond those that the source needs itself
    moved_odds: float  # the squared Hellinger distance, summed over the frames


def edit_distance(wanted: NDArray[Any], got: NDArray[Any]) -> int:
    places = np.arange(len(got) + 1)
    costs = places
    for character in wanted:
        without_inserts = np.r_[costs[0] + 1, np.minimum(costs[1:] + 1, costs[:-1] + (got != character))]
        costs = np.minimum.accumulate(without_inserts - places) + places
    return int(costs[-1])


def _frames(output: NDArray[Any]) -> NDArray[Any]:
    """Batch × frames × classes. Some models put the frames first."""
    frames = output.reshape(-1, *output.shape[-2:])
    return frames.swapaxes(0, 1) if frames.shape[1] == 1 else frames


def _odds_of(probabilities: NDArray[Any], rivals: NDArray[np.intp]) -> NDArray[Any]:
    """Those of the rivals, and then of all the other classes together."""
    own = np.take_along_axis(probabilities, rivals, -1).clip(0, 1)
    return np.concatenate([own, np.maximum(1 - own.sum(-1, keepdims=True), 0)], -1)


class Text(Task):
    """1 minus what the variant adds to the character error rate."""

    name, metric, metric_text = "text", "characters", "the share of the source's characters that it keeps"

    def __init__(self, position: int, outputs: Sequence[NDArray[Any]]) -> None:
        super().__init__([position])
        self._are_probabilities = all(map(is_bounded, outputs))
        self._paths = [path for output in outputs for path in _frames(output).argmax(-1)]
        counts = np.bincount(np.concatenate(self._paths), minlength=outputs[0].shape[-1])
        ends = [0, *range(len(counts))[-LAST_CLASSES:]]
        blank = max(ends, key=lambda number: counts[number])
        # With no blank, each frame is a character, as in readers of number plates.
        self._blank = blank if counts[blank] >= LEAST_BLANK_SHARE * counts.sum() else None
        self.is_idle = bool(counts[blank] == counts.sum())

    @classmethod
    def recognise(cls, evidence: Evidence, asked: bool) -> Task | None:
        for position, outputs in enumerate(zip(*evidence.answers, strict=True)):
            first = outputs[0]
            has_one_width = len({output.shape[-1:] for output in outputs}) == 1
            if first.dtype.kind != "f" or first.ndim < 2 or not first.size or not has_one_width:
                continue
            _, frames, classes = _frames(first).shape
            if asked and min(frames, classes) > 1:
                return cls(position, outputs)
            # A tagger of tokens, and a detector with its boxes beside it, also give most rows one class.
            has_boxes = sum(other.shape[:2] == first.shape[:2] for other in evidence.answers[0]) > 1
            is_large = first.ndim == 3 and frames >= FEWEST_FRAMES and classes >= FEWEST_CLASSES
            if is_large and not has_boxes and not takes_tokens(evidence.inputs):
                task = cls(position, outputs)
                is_stated = "character" in evidence.metadata or evidence.is_named(position, "ctc")
                if is_stated or task._looks_like_ctc(first):
                    return task
        return None

    def _looks_like_ctc(self, first: NDArray[Any]) -> bool:
        if self._blank is None:
            return False
        characters = np.concatenate([self._decoded(path) for path in self._paths])
        written_frames = sum(np.count_nonzero(path != self._blank) for path in self._paths)
        if len(set(characters.tolist())) < FEWEST_DIFFERENT or written_frames > LONGEST_SPIKE * len(
            characters
        ):
            return False
        probabilities = self._probabilities(first)
        return bool(probabilities.max(-1).mean() > LEAST_SURENESS and probabilities.sum(-1).max() < 1.05)

    def _probabilities(self, output: NDArray[Any]) -> NDArray[Any]:
        return _frames(output) if self._are_probabilities else softmax(_frames(output))

    def _decoded(self, path: NDArray[np.intp]) -> NDArray[np.intp]:
        if self._blank is None:
            return path
        return np.asarray(path[(np.diff(path, prepend=-1) != 0) & (path != self._blank)])

    def _lines(self, probabilities: NDArray[Any]) -> list[NDArray[np.intp]]:
        return [self._decoded(path) for path in probabilities.argmax(-1)]

    def expect(self, outputs: Outputs, label: Any, seed: int) -> Reading:
        probabilities = self._probabilities(outputs[self.positions[0]])
        count = min(RIVALS, probabilities.shape[-1])
        rivals = np.argpartition(probabilities, -count)[..., -count:].copy()
        return Reading(self._lines(probabilities), rivals, _odds_of(probabilities, rivals), seed)

    def _added_edits(self, expected: Reading, line: int, got: NDArray[np.intp]) -> float:
        """The source's own doubts may fall either way, so the truth is drawn from its odds."""
        own = expected.lines[line]
        if np.array_equal(own, got):
            return 0.0
        bounds = expected.odds[line, :, :-1].cumsum(-1)
        draws = np.random.RandomState(expected.seed).uniform(size=(DRAWS, len(bounds), 1)) * bounds[:, -1:]
        paths = expected.rivals[line, np.arange(len(bounds)), (draws > bounds).sum(-1)]
        truths = map(self._decoded, paths)
        return float(np.mean([edit_distance(truth, got) - edit_distance(truth, own) for truth in truths]))

    def _moved_odds(self, expected: Reading, probabilities: NDArray[Any]) -> float:
        moved = np.sqrt(expected.odds) - np.sqrt(_odds_of(probabilities, expected.rivals))
        return float(np.square(moved).sum() / 2)

    def compare(self, expected: Reading, outputs: Outputs) -> TextRow:
        probabilities = self._probabilities(outputs[self.positions[0]])
        edits = sum(self._added_edits(expected, n, got) for n, got in enumerate(self._lines(probabilities)))
        return TextRow(sum(map(len, expected.lines)), edits, self._moved_odds(expected, probabilities))

    def score(self, rows: Sequence[TextRow], weights: Vector) -> Score:
        characters, edits, moved_odds = np.array(rows).T
        usual_length = max(float(np.average(characters, weights=weights)), 1)
        loss, margin = mean_with_margin(edits / usual_length, weights)
        divergence = float(np.average(moved_odds, weights=weights)) / usual_length
        # Edits are rare events, so a few lines can miss them; the divergence bounds what they cost.
        unseen = min(divergence, 3 / (usual_length * len(rows)))
        return Score.within(1 - loss, max(margin, unseen), divergence)

    def noise(self, expected: Reading, outputs: Outputs) -> float:
        moved_odds = self._moved_odds(expected, self._probabilities(outputs[self.positions[0]]))
        return moved_odds / max(sum(map(len, expected.lines)), 1)

    def expected_loss(self, noise: float, expected: Sequence[Any], weights: Vector) -> float:
        return LOSS_PER_NOISE * noise
