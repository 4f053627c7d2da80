"""Samples are narrower than the world: finding their scenes, and building and checking for more."""
