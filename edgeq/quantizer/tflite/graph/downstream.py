"""What the operators after a tensor let through of it. The rest need not take any of its codes."""

from __future__ import annotations

from collections.abc import Callable

from edgeq.formats.tflite.graph import Graph, Tensor
from edgeq.kernels.calibrators import Range
from edgeq.quantizer.tflite.graph.operators import RESHAPES, ROWS, row_of

MOVES = (*RESHAPES, "TRANSPOSE", "STRIDED_SLICE", "SLICE", "SPLIT", "SPLIT_V", "UNPACK", "CONCATENATION")


def useful_range(graph: Graph, tensor: Tensor, observed: Callable[[Tensor], Range]) -> Range:
    """Its range, less the parts that only ever reach the flat ends of a sigmoid or tanh.

    A detector's last layer gives scores down to -100 beside box offsets within ±5.
    """
    known: dict[Tensor, Range] = {}

    def needed(tensor: Tensor) -> Range:
        if tensor not in known:
            low, high = observed(tensor)
            wanted = [(low, high)] if tensor in graph.outputs or not graph.consumers[tensor] else []
            for reader in graph.consumers[tensor]:
                limit = ROWS[reader.kind].saturates_at if row_of(reader) else None
                if reader.kind in MOVES and row_of(reader):
                    wanted += map(needed, reader.outputs)
                else:
                    wanted.append((-limit, limit) if limit else (low, high))
            known[tensor] = (
                max(low, min(each[0] for each in wanted)),
                min(high, max(each[1] for each in wanted)),
            )
        return known[tensor]

    return needed(tensor)
