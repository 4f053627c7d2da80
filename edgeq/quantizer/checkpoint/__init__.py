"""Quantize weights that come with no graph."""

from edgeq.quantizer.checkpoint.plan import recipe_plan

__all__ = ["recipe_plan"]
