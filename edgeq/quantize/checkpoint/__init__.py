"""Quantize weights that come with no graph."""

from edgeq.quantize.checkpoint.plan import recipe_plan

__all__ = ["recipe_plan"]
