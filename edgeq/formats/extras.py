"""Packages that only some formats need."""

from __future__ import annotations

from importlib.util import find_spec

from edgeq.errors import InputError


def require_extra(extra: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise InputError(f"This model's format needs {missing[0]}. Run: pip install 'edgeq[{extra}]'")
