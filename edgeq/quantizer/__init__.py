"""Passes over the graph, the recipe and the mixed-precision search."""
