"""Interpreters, back ends, child processes, timing and quality."""
