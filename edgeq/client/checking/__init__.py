"""Checking a rung against its source on an application's real inputs."""
