"""Multi-label scores, such as a sound tagger's. Each is a probability of its own, so they are ranked."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.quality.scores import is_bounded, is_distribution
from edgeq.quality.task import Evidence, Outputs, Score, Task, Vector, mean_with_margin

TOP_TAGS = 5
Expected = tuple[Vector, NDArray[np.bool_] | None]  # the source's scores, and the true tags


def _label_ranking_precision(scores: Vector, true: NDArray[np.bool_]) -> float:
    """For each true tag, the share of true ones among the tags that score as high."""
    as_high = scores >= scores[true][:, None]
    return float(np.mean((as_high & true).sum(1) / as_high.sum(1))) if true.any() else 0.0


def _ranked_gain(relevance: Vector, scores: Vector) -> float:
    top = np.argsort(-scores, kind="stable")[:TOP_TAGS]
    return float(np.sum(relevance[top] / np.log2(2 + np.arange(len(top)))))


class Tags(Task):
    """Label-ranking average precision. Without labels it is NDCG, with the source's scores as relevance."""

    name, metric, metric_text = "classes", "ranking", "the ranking of its tags"
    label_kind, takes_classes = "tags", True

    @classmethod
    def recognise(cls, evidence: Evidence, asked: bool) -> Task | None:
        for position, stack in enumerate(evidence.stacks):
            width = stack[0].size
            if stack.dtype.kind != "f" or stack.ndim < 2 or not 1 < width == stack.shape[-1]:
                continue
            is_sigmoid = evidence.ends_in(position) == "sigmoid"
            is_hinted = asked or width == len(evidence.class_names) or evidence.annotated_with("tags")
            is_like_input = any(port.shape[-1:] == (width,) for port in evidence.inputs)  # a mask or a copy
            if is_bounded(stack) and (
                (is_sigmoid and not is_like_input) or (is_hinted and not is_distribution(stack))
            ):
                task = cls([position])
                true = [task._true_tags(width, label) for label in _labels(evidence)]
                scores = zip(stack.reshape(len(stack), -1), true, strict=False)
                precision = [_label_ranking_precision(x, tags) for x, tags in scores if tags is not None]
                # By chance, a lone true tag is ranked at about ln(n) / n.
                task.uses_labels = bool(
                    precision and np.mean(precision) > 1.1 * (np.log(width) + 0.6) / width
                )
                return task
        return None

    @staticmethod
    def _true_tags(width: int, label: Any) -> NDArray[np.bool_] | None:
        if label is None or np.size(label) not in (1, width):
            return None
        return np.asarray(np.arange(width) == label if np.size(label) == 1 else np.ravel(label) > 0.5)

    def _scores(self, outputs: Outputs) -> Vector:
        return outputs[self.positions[0]].ravel().astype(float).clip(0, 1)

    def expect(self, outputs: Outputs, label: Any, seed: int) -> Expected:
        scores = self._scores(outputs)
        return scores, self._true_tags(len(scores), label) if self.uses_labels else None

    def compare(self, expected: Expected, outputs: Outputs) -> tuple[float, ...]:
        (wanted, true), got = expected, self._scores(outputs)
        if true is None:
            before, after = _ranked_gain(wanted, wanted), _ranked_gain(wanted, got)
        else:
            before, after = _label_ranking_precision(wanted, true), _label_ranking_precision(got, true)
        return before, after, self.noise(expected, outputs)

    def score(self, rows: Sequence[tuple[float, ...]], weights: Vector) -> Score:
        before, after, noises = np.array(rows).T
        loss, margin = mean_with_margin(
            (before - after) / (np.average(before, weights=weights) or 1), weights
        )
        divergence, spread = mean_with_margin(noises, weights)
        ranking = Score.within(1 - loss, max(margin, min(divergence, 3 / len(rows))), divergence)
        # An application compares the scores with a threshold, so their level must hold too.
        return Score.worst([ranking, Score.within(1 - divergence, spread, divergence)])

    def noise(self, expected: Expected, outputs: Outputs) -> float:
        wanted, got = expected[0], self._scores(outputs)
        return float(np.sum(np.square(np.sqrt(wanted) - np.sqrt(got))) / max(wanted.sum(), 0.5))

    def source_score(self, expected: Sequence[Expected], weights: Vector) -> float:
        precisions = [0 if true is None else _label_ranking_precision(x, true) for x, true in expected]
        return float(np.average(precisions, weights=weights))


def _labels(evidence: Evidence) -> Sequence[Any]:
    if evidence.annotated_with("tags"):
        return evidence.truths
    return () if evidence.labels is None else evidence.labels.tolist()
