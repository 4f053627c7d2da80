"""Embeddings: the cosine with the source's, and whether each sample keeps its neighbours."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeq.notes import Note, note
from edgeq.quality.task import Evidence, Outputs, Score, Task, Vector, mean_with_margin

FEWEST_VALUES = 16
USUAL_WIDTHS = (128, 192, 256, 384, 512, 768, 1024, 1280, 2048)
NAMES = ("embed", "hidden_state", "pooler", "feature")
NEIGHBOURS, FEWEST_FOR_NEIGHBOURS, GROUP = 5, 8, 500

Row = tuple[NDArray[np.float32], NDArray[np.float32], float]


def _neighbours_kept(before: NDArray[Any], after: NDArray[Any]) -> Vector:
    """How close the variant's neighbours are by the source's measure: 1 for the nearest, 0 for any at all.

    Embeddings that all point one way have a high cosine even when the variant cannot tell them apart.
    """
    others = ~np.eye(len(before), dtype=bool)
    # Minus the squared distance, which keeps its digits where the cosine is nearly 1.
    wanted, got = (_closeness(x)[others].reshape(len(x), -1) for x in (before, after))
    count = min(NEIGHBOURS, len(before) // 4)
    best, chosen = (np.take_along_axis(wanted, np.argsort(-x)[:, :count], 1).mean(1) for x in (wanted, got))
    return np.asarray(1 - (best - chosen) / max(np.mean(best - wanted.mean(1)), 1e-30))


def _nearest_changed(before: NDArray[Any], after: NDArray[Any]) -> int:
    itself = np.eye(len(before), dtype=bool)
    wanted, got = (np.where(itself, -np.inf, _closeness(x)).argmax(1) for x in (before, after))
    return int(np.count_nonzero(wanted != got))


def _groups(rows: Sequence[Row]) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    """The source's vectors and the variant's, of as many samples as are compared with each other."""
    for group in np.array_split(np.arange(len(rows)), -(-len(rows) // GROUP)):
        yield np.array([rows[n][0] for n in group]), np.array([rows[n][1] for n in group])


def unit_rows(output: NDArray[Any]) -> NDArray[Any]:
    rows = output.reshape(-1, output.shape[-1]).astype(np.float32)
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30))


def _cosine_loss(pairs: Sequence[tuple[NDArray[Any], NDArray[Any]]]) -> float:
    """1 minus the cosine, on the worst output."""
    losses = (np.where(b.any(1) | ~a.any(1), np.square(a - b).sum(1) / 2, 1) for a, b in pairs)
    return max(float(loss.mean()) for loss in losses)


def _closeness(vectors: NDArray[Any]) -> Vector:
    centred = vectors.astype(float) - vectors.mean(0)
    squares = np.square(centred).sum(1)
    return np.asarray(2 * centred @ centred.T - squares - squares[:, None])


class Embedding(Task):
    name, metric, metric_text = "embedding", "cosine", "the cosine with the source's, and the neighbours kept"

    @classmethod
    def recognise(cls, evidence: Evidence, asked: bool) -> Task | None:
        def is_embedding(position: int, first: NDArray[Any]) -> bool:
            if first.dtype.kind != "f" or not first.ndim or first.shape[-1] < (2 if asked else FEWEST_VALUES):
                return False
            if not first.size or any(
                answer[position].shape[-1:] != first.shape[-1:] for answer in evidence.answers
            ):
                return False
            norms = np.array(
                [np.linalg.norm(answer[position], axis=-1).mean() for answer in evidence.answers]
            )
            reads_tokens = any(port.dtype.kind == "i" and not port.scale for port in evidence.inputs)
            is_vector = first.size == first.shape[-1] and evidence.picture_size is not None
            is_usual = first.shape[-1] in USUAL_WIDTHS and (reads_tokens or is_vector) and first.min() < 0
            is_unit = len(norms) > 1 and bool(np.all(np.abs(norms - 1) < 0.02)) and first.min() < 0
            return asked or is_unit or is_usual or (evidence.is_named(position, *NAMES) and first.ndim <= 3)

        found = [n for n, first in enumerate(evidence.answers[0]) if is_embedding(n, first)]
        return cls(found) if found else None

    def expect(self, outputs: Outputs, label: Any, seed: int) -> list[NDArray[Any]]:
        """Each output as unit vectors: one, or one for each token."""
        return [unit_rows(outputs[n]) for n in self.positions]

    def vector_pairs(self, expected: Any, outputs: Outputs) -> list[tuple[NDArray[Any], NDArray[Any]]]:
        """The source's and the variant's, for each output."""
        return list(zip(expected, self.expect(outputs, None, 0), strict=True))

    def compare(self, expected: list[NDArray[Any]], outputs: Outputs) -> Row:
        pairs = self.vector_pairs(expected, outputs)
        wanted, got = pairs[0]
        return wanted.mean(0), got.mean(0), _cosine_loss(pairs)

    def score(self, rows: Sequence[Row], weights: Vector) -> Score:
        loss, margin = mean_with_margin(np.array([row[2] for row in rows]), weights)
        scores = [Score.within(1 - loss, margin, loss)]
        if len(rows) >= FEWEST_FOR_NEIGHBOURS:
            kept = [_neighbours_kept(*group) for group in _groups(rows)]
            scores.append(Score.within(*mean_with_margin(np.concatenate(kept), weights), loss))
        return Score.worst(scores)

    def noise(self, expected: list[NDArray[Any]], outputs: Outputs) -> float:
        return _cosine_loss(self.vector_pairs(expected, outputs))

    def remarks(self, rows: Sequence[Row]) -> list[Note]:
        if len(rows) < FEWEST_FOR_NEIGHBOURS:
            return []
        changed = sum(_nearest_changed(*group) for group in _groups(rows))
        text = "changes the nearest neighbour of {changed} of {samples} samples ({share:.0%})."
        return [
            note("nearest_neighbour", text, changed=changed, samples=len(rows), share=changed / len(rows))
        ]
