"""A vector for each token, judged as programs use them: by their mean under the attention mask."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from edgeq.quality.embedding import Embedding, unit_rows
from edgeq.quality.task import Evidence, Outputs, Task


class Pooled(NamedTuple):
    vectors: list[NDArray[Any]]
    mask: NDArray[Any] | None


class PooledEmbedding(Embedding):
    metric = "pooled_cosine"
    metric_text = "the cosine of its tokens' mean under the attention mask, and the neighbours kept"
    reads_inputs = True

    def __init__(self, positions: Sequence[int], mask_input: int | None) -> None:
        super().__init__(positions)
        self._mask_input = mask_input

    @classmethod
    def recognise(cls, evidence: Evidence, asked: bool) -> Task | None:
        masks = [
            n
            for n, port in enumerate(evidence.inputs)
            if len(port.shape) == 2 and "mask" in " ".join((port.name, *port.aliases)).lower()
        ]
        # An answer that is reused comes with no inputs.
        if not (masks or (asked and not evidence.inputs)):
            return None
        plain = Embedding.recognise(evidence, asked)
        if plain is None or all(evidence.answers[0][n].ndim != 3 for n in plain.positions):
            return None
        return cls(plain.positions, masks[0] if masks else None)

    def _pooled(self, outputs: Outputs, mask: NDArray[Any] | None) -> list[NDArray[Any]]:
        vectors = []
        for output in (outputs[n] for n in self.positions):
            if output.ndim == 3 and mask is not None and mask.shape == output.shape[:2]:
                output = output * mask.astype(bool)[..., None]
            vectors.append(unit_rows(output.sum(1) if output.ndim == 3 else output))
        return vectors

    def expect_on(self, inputs: Outputs, outputs: Outputs, label: Any, seed: int) -> Pooled:
        mask = inputs[self._mask_input] if inputs and self._mask_input is not None else None
        return Pooled(self._pooled(outputs, mask), mask)

    def expect(self, outputs: Outputs, label: Any, seed: int) -> Any:
        return self.expect_on((), outputs, label, seed)

    def vector_pairs(self, expected: Any, outputs: Outputs) -> list[tuple[NDArray[Any], NDArray[Any]]]:
        return list(zip(expected.vectors, self._pooled(outputs, expected.mask), strict=True))
