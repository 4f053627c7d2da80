"""The ways in which detectors give their boxes. A new one is a function, and a row here."""

from __future__ import annotations

from edgeq.quality.box_layouts import candidates, final
from edgeq.quality.box_layouts.layout import Layout
from edgeq.quality.task import Evidence

__all__ = ["Layout", "find_layouts"]

# The first that fits a model has it. Each gives every way in which it can read the outputs.
LAYOUTS = (final.lists, final.rows, candidates.separate, candidates.grid_offsets, candidates.rows)


def find_layouts(evidence: Evidence, asked: bool) -> list[Layout]:
    """The likeliest comes first. Only labels can show that another is right."""
    task = evidence.exported.task
    if not asked and (task == "classify" or (evidence.inputs and not evidence.picture_size)):
        return []
    readings = (list(read(evidence, asked or task is not None)) for read in LAYOUTS)
    return next(filter(None, readings), [])
